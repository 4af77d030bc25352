//! Rewrites the JDK tools' ways of spelling arguments into ones that clap can parse.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The commands that a link to the binary can be named after.
const TOOLS: [&str; 7] = ["jstack", "jmap", "jinfo", "jps", "jstat", "jcmd", "jsnap"];
/// Options that the JDK writes with one dash and, before a value, a colon.
const LONG_WITH_ONE_DASH: [(&str, &[&str]); 2] = [
    ("jmap", &["histo", "dump", "heap", "clstats", "permstat", "finalizerinfo"]),
    ("jinfo", &["flags", "flag", "sysprops"]),
];

pub fn normalize(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let program =
        arguments.first().and_then(|program| Path::new(program).file_name()?.to_str()).unwrap_or_default().to_owned();
    let command = if program == "jattach" { Some("attach") } else { TOOLS.into_iter().find(|tool| *tool == program) };
    arguments.splice(..arguments.len().min(1), ["rsa"].into_iter().chain(command).map(OsString::from));
    // Options for the JVM that runs a JDK tool mean nothing here.
    let is_jdk_tool =
        program == "jhsdb" || arguments.get(1).is_some_and(|command| TOOLS.iter().any(|tool| command == tool));
    arguments.retain(|argument| !is_jdk_tool || !argument.as_bytes().starts_with(b"-J"));
    let command = arguments.get(1).and_then(|command| command.to_str()).unwrap_or_default().to_owned();
    for argument in arguments.iter_mut().skip(1).take_while(|argument| *argument != "--") {
        if let Some(rewritten) = rewrite(&command, argument.as_bytes()) {
            *argument = OsStr::from_bytes(&rewritten).into();
        }
    }
    // All that follows the target of these belongs to the JVM, except for what no command of the JVM's has.
    if command == "jcmd" || command == "attach" {
        let own: Vec<OsString> = arguments
            .extract_if(2.., |argument| argument == "--json" || (argument == "-F" && command == "jcmd"))
            .collect();
        arguments.splice(2..2, own);
    }
    arguments
}

fn rewrite(command: &str, argument: &[u8]) -> Option<Vec<u8>> {
    let option = argument.strip_prefix(b"-")?;
    let (name, value) = option
        .iter()
        .position(|&byte| byte == b':')
        .map_or((option, None), |colon| (&option[..colon], Some(&option[colon + 1..])));
    let name = str::from_utf8(name).ok()?;
    let is_long = |name: &str| LONG_WITH_ONE_DASH.iter().any(|(tool, names)| *tool == command && names.contains(&name));
    Some(match (command, name) {
        (_, "help" | "?") | ("jstat", "h") if argument != b"-h" => b"--help".into(),
        ("jstat", "options") => b"--options".into(),
        ("jstat", _) if name.len() > 1 && name.bytes().all(|letter| letter.is_ascii_lowercase()) => {
            format!("--report={name}").into()
        }
        _ if is_long(name.trim_start_matches('-')) => [
            format!("--{}{}", name.trim_start_matches('-'), if value.is_some() { "=" } else { "" }).as_bytes(),
            value.unwrap_or_default(),
        ]
        .concat(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalized(line: &str) -> String {
        normalize(line.split(' ').map(OsString::from).collect()).join(OsStr::new(" ")).into_string().unwrap()
    }

    #[test]
    fn the_jdk_spellings_become_long_options() {
        assert_eq!(normalized("rsa jmap -F -histo:live 1"), "rsa jmap -F --histo=live 1");
        assert_eq!(normalized("/bin/jmap -J-d64 -dump:file=c:/x,live 1"), "rsa jmap --dump=file=c:/x,live 1");
        assert_eq!(normalized("jstat -gcutil -t -h10 1 1s"), "rsa jstat --report=gcutil -t -h10 1 1s");
        assert_eq!(normalized("jinfo -flag -PrintGC 1"), "rsa jinfo --flag -PrintGC 1");
        assert_eq!(normalized("jhsdb jmap --heap --pid 1"), "rsa jmap --heap --pid 1");
        assert_eq!(normalized("jattach 1 setflag X -Jy"), "rsa attach 1 setflag X -Jy");
        assert_eq!(normalized("jstack -help"), "rsa jstack --help");
    }
}
