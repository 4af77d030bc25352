//! `rsa inspect` and `rsa jstack --locals`.

use crate::locks::thread;
use corefile_tests::dump::entry;
use corefile_tests::{on_each_jdk, rsa_command, run, with_natives};
use regex::Regex;

#[test]
fn values_classes_addresses_and_paths_are_shown() {
    on_each_jdk(|jdk| {
        let mut jvm = with_natives(jdk, "Inspected").options(crate::HIGH_HEAP).start();
        let of_process = run(&mut rsa_command("inspect", &[&jvm.pid(), &"Inspected.INSTANCE.list[1]"])).ok();
        assert_eq!(of_process, "\"b\"\n");
        let threads_only = jvm.rsa_core("--threads-only");
        let core = jvm.final_core();
        let inspect = |options: &str, expression: &str| {
            run(&mut rsa_command(&format!("inspect {options}"), &[&core, &expression]))
        };
        let plain = |text: &str| {
            Regex::new(r"@0x[0-9a-f]+")
                .unwrap()
                .replace_all(&text.split_whitespace().collect::<Vec<_>>().join(" "), "")
                .into_owned()
        };
        let expected = [
            ("text", "\"café 世\\n\""),
            ("numbers", "int[] (size 3) [1, 2, 3]"),
            ("numbers.length", "3"),
            ("list[1]", "\"b\""),
            ("self.self.map[\"sessions\"].next.user", "\"0\""),
            (
                "boxes",
                "java.lang.Object[] (size 8) [ [0] = 7 [1] = 8 [2] = 2.5 [3] = 'c' [4] = true [5] = null [6] = java.util.concurrent.TimeUnit.DAYS [7] = java.lang.String.class ]",
            ),
            ("collections[3][2]", "\"b\""),
        ];
        for (path, value) in expected {
            assert_eq!(plain(&inspect("", &format!("Inspected.INSTANCE.{path}")).ok()), value);
        }
        let collections = plain(&inspect("", "Inspected.INSTANCE.collections").ok());
        assert_eq!(
            [
                collections.matches("(size 2) [ [0] = \"a\" [1] = \"b\" ]").count(),
                collections.matches("(size 2) { 1 => \"a\" 2 => \"b\" }").count()
            ],
            [3, 3],
            "{collections}"
        );
        assert!(plain(&inspect("", "Inspected.INSTANCE").ok()).contains("self = Inspected (cycle)"));
        assert!(plain(&inspect("", "Inspected.Point").ok()).contains("An instance takes 24 bytes 12 int x 16 long y"));
        assert!(
            inspect("--instances -n 2", "Inspected$Session")
                .ok()
                .starts_with("1001 live instances of Inspected$Session, 24024 bytes\n")
        );

        let last = format!("Inspected.INSTANCE.map[sessions]{}", ".next".repeat(1000));
        let address = inspect("--json", &last).exits(0).json()["value"]["address"].as_str().unwrap().to_owned();
        assert!(inspect("", &address).ok().contains("user = \"999\""));
        let path = plain(&inspect("--path-to-root", &address).ok());
        assert!(
            path.contains("Inspected.class -> static INSTANCE Inspected -> .map")
                && path.ends_with("-> .next, and so on through 999 more Inspected$Session"),
            "{path}"
        );
        assert!(plain(&inspect("--path-to-root", "Inspected.Session").ok()).ends_with("-> .value Inspected$Session"));
        assert!(inspect("--path-to-root", "Inspected.Point").ok().contains("a local variable of thread \"t-"));

        // The nearest instance is not the one that leaks.
        let chains = plain(&inspect("--path-to-root", "Inspected.Listener").ok());
        let expected = r"^10 live instances\. 9 of 10 are held.* static LISTENERS .* 1 of 10 are held.* static CURRENT";
        assert!(Regex::new(expected).unwrap().is_match(&chains), "{chains}");
        let chains = plain(&inspect("--path-to-root", "long[]").ok());
        assert!(chains.split("Root").nth(1).unwrap().contains("static BUFFERS"), "{chains}");
        let chains = plain(&inspect("--path-to-root", "Inspected.Request").ok());
        let expected = "600 of 1000 are held like this: Root: a local.* 300 of 1000 .* static BACKLOG .* 100 of 1000 .* static CACHE";
        assert!(Regex::new(expected).unwrap().is_match(&chains), "{chains}");
        assert!(inspect("--instances", "Inspected.Listener").ok().starts_with("10 live instances"));
        let chains = plain(&inspect("--path-to-root", "Objects$Plugin").ok());
        assert!(
            chains.contains("no live instance") && chains.contains("2 of 2") && chains.contains("static PLUGINS"),
            "{chains}"
        );
        inspect("", "Objects$Plugin").fails_with(&["2 classes", "Objects$PluginLoader@0x"]);

        assert!(inspect("", "Inspected.SPARSE").ok().contains("(size 9)"));
        assert_eq!(inspect("", "Inspected.SPARSE[key-3]").ok(), "3.0E7\n");
        inspect("", "Inspected.INSTANCE.map[sessio]").fails_with(&["did you mean sessions?"]);

        let dump = corefile_tests::rsa("jstack --json", &core).json();
        let [java_thread, sp] =
            ["address", "last_java_sp"].map(|field| thread(&dump, "t-compiled")[field].as_str().unwrap().to_owned());
        let inside = format!("{:#x}", u64::from_str_radix(&address[2..], 16).unwrap() + 12);
        let pc =
            inspect("--json", &format!("(JavaThread*){java_thread}._anchor._last_Java_pc")).exits(0).json()["value"]
                .as_str()
                .unwrap()
                .to_owned();
        for (at, words) in [
            (&*inside, "12 bytes into Inspected$Session@"),
            (&sp, "stack of thread \"t-compiled\""),
            (&java_thread, "JavaThread@"),
            (&pc, "in the "),
            ("0x10", "not mapped"),
        ] {
            assert!(inspect("", at).ok().contains(words), "{words}");
        }
        assert!(run(&mut rsa_command("inspect", &[&threads_only, &sp])).ok().contains("stack of thread"));
        assert!(inspect("", "Universe::_collectedHeap").ok().contains("_total_collections = "));
        inspect("", "Inspectd.INSTANCE").fails_with(&["did you mean Inspected"]);
        inspect("", "Inspected.INSTANCE.txet").fails_with(&["did you mean text"]);

        let locals = corefile_tests::rsa("jstack --locals", &core).ok();
        for name in ["t-interpreted", "t-compiled"] {
            assert!(
                plain(&entry(&locals, name)).contains("count = 3 wide = 1099511627776 ratio = 0.5 name = \"name\""),
                "{}",
                entry(&locals, name)
            );
        }
        assert!(
            entry(&locals, "t-compiled").contains("rests = <unavailable>")
                && entry(&locals, "t-compiled")
                    .contains("point = Inspected$Point (scalar replaced) {x = 3, y = 1099511627777}")
        );
    });
}
