//! Class loaders and classes, as the JVM's diagnostic commands word them.

use crate::print::{Escaped, Out};
use sa_core::analysis::loaders::{ClassTally, Hierarchy, Loader, Loaders};
use sa_core::memory::Addr;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Result, Write};

/// As `jcmd VM.classloader_stats`, which is what `jmap -clstats` runs.
pub fn statistics(out: &mut Out, loaders: &Loaders) -> Result<()> {
    let numbers = |tally: ClassTally| format!("{:6}  {:>8}  {:8}", tally.classes, "-", tally.bytes);
    writeln!(out, "ClassLoader         Parent              CLD*               Classes   ChunkSz   BlockSz  Type")?;
    let classes: BTreeMap<Addr, Addr> =
        loaders.loaders.iter().filter_map(|loader| loader.object.zip(loader.class_address)).collect();
    let mut total = ClassTally::default();
    for loader in &loaders.loaders {
        // The JVM names a loader by its class.
        let parent = loader.parent.and_then(|parent| classes.get(&parent).copied());
        let [object, parent, data] = [loader.class_address, parent, loader.data].map(Option::unwrap_or_default);
        writeln!(
            out,
            "{object}  {parent}  {data}  {}  {}",
            numbers(loader.defined),
            Escaped(loader.class.as_deref().unwrap_or("<boot class loader>"))
        )?;
        if loader.hidden.classes > 0 {
            writeln!(out, "{:60}{}   + hidden classes", "", numbers(loader.hidden))?;
        }
        total = ClassTally {
            classes: total.classes + loader.defined.classes + loader.hidden.classes,
            bytes: total.bytes + loader.defined.bytes + loader.hidden.bytes,
        };
    }
    writeln!(out, "Total = {:<52}{}  ", loaders.loaders.len(), numbers(total))?;
    writeln!(out, "ChunkSz: The JVM does not export the size of its metaspace chunks")?;
    writeln!(
        out,
        "BlockSz: Total size of the classes, constant pools and methods (the JVM adds profiles and annotations)"
    )
}

/// As `jcmd VM.classloaders`. Loaders that are alike and have no children are folded into one line.
pub fn tree(out: &mut Out, loaders: &Loaders, is_verbose: bool, folds: bool) -> Result<()> {
    let mut children = BTreeMap::<Option<Addr>, Vec<&Loader>>::new();
    loaders.loaders.iter().skip(1).for_each(|loader| children.entry(loader.parent).or_default().push(loader));
    // Each entry is a loader, how many more are folded into it, the lines of its ancestors, and whether it is last.
    let mut pending: Vec<(&Loader, usize, String, bool)> =
        loaders.loaders.first().map(|boot| (boot, 0, String::new(), true)).into_iter().collect();
    while let Some((loader, folded, lines, is_last)) = pending.pop() {
        let name = loader.name.as_ref().map(|name| format!("\"{}\", ", Escaped(name))).unwrap_or_default();
        let more = if folded > 0 { format!(" (+ {folded} more)") } else { String::new() };
        writeln!(out, "{lines}+-- {name}{}{more}", Escaped(loader.class.as_deref().unwrap_or("<bootstrap>")))?;
        let own = children.remove(&loader.object).unwrap_or_default();
        let lines = lines + if is_last { "      " } else { "|     " };
        let below = format!("{lines}{}", if own.is_empty() { "      " } else { "|     " });
        writeln!(out, "{below}")?;
        if is_verbose {
            writeln!(
                out,
                "{below}{:>18} {}\n{below}{:>18} {}",
                "Loader Oop:",
                loader.object.unwrap_or_default(),
                "Loader Data:",
                loader.data.unwrap_or_default()
            )?;
            writeln!(out, "{below}{:>18} {}\n{below}", "Loader Klass:", loader.class_address.unwrap_or_default())?;
        }
        for (index, class) in loader.class_names.iter().enumerate() {
            writeln!(out, "{below}{:>18} {}", if index == 0 { "Classes:" } else { "" }, Escaped(class))?;
        }
        if let count @ 1.. = loader.class_names.len() {
            writeln!(out, "{below}{:18} ({count} class{})\n{below}", "", if count == 1 { "" } else { "es" })?;
        }
        let (mut groups, mut alike) = (Vec::<(&Loader, usize)>::new(), BTreeMap::new());
        for child in own {
            let index = if folds && !children.contains_key(&child.object) {
                *alike.entry((&child.class, &child.name)).or_insert(groups.len())
            } else {
                groups.len()
            };
            match groups.get_mut(index) {
                Some((_, folded)) => *folded += 1,
                None => groups.push((child, 0)),
            }
        }
        pending.extend(
            groups
                .into_iter()
                .rev()
                .enumerate()
                .map(|(index, (child, folded))| (child, folded, lines.clone(), index == 0)),
        );
    }
    Ok(())
}

/// What `jcmd VM.class_hierarchy` shows.
pub struct HierarchyView<'v> {
    pub only: Option<&'v str>,
    pub interfaces: bool,
    pub subclasses: bool,
}

pub fn hierarchy(out: &mut Out, hierarchy: &Hierarchy, view: &HierarchyView) -> Result<()> {
    let classes = &hierarchy.classes;
    let ancestors =
        |index: usize| std::iter::successors(Some(index), |&class| classes[class].superclass).take(classes.len());
    let is_named = |index: usize| view.only.is_none_or(|name| *classes[index].name == *name);
    let leads_to_named: BTreeSet<usize> =
        (0..classes.len()).filter(|&index| is_named(index)).flat_map(ancestors).collect();
    let mut children = BTreeMap::<Option<usize>, Vec<usize>>::new();
    for index in (0..classes.len())
        .filter(|&index| leads_to_named.contains(&index) || (view.subclasses && ancestors(index).any(is_named)))
    {
        children.entry(classes[index].superclass).or_default().push(index);
    }
    let label = |index: usize| {
        format!(
            "{}/{}",
            Escaped(&classes[index].name),
            classes[index].loader.map_or("null".into(), |loader| loader.to_string())
        )
    };
    let mut pending: Vec<(usize, usize)> = children.remove(&None).into_iter().flatten().map(|root| (root, 0)).collect();
    while let Some((index, depth)) = pending.pop() {
        let (class, bars) = (&classes[index], "|  ".repeat(depth));
        let branch = bars.strip_suffix("  ").map(|bars| format!("{bars}--")).unwrap_or_default();
        let target =
            class.invokes.as_ref().map(|method| format!(" (invokes: {})", Escaped(method))).unwrap_or_default();
        writeln!(out, "{branch}{}{}{target}", label(index), if class.is_interface { " (intf)" } else { "" })?;
        if view.interfaces {
            let (mut all, mut unseen) = (BTreeSet::new(), ancestors(index).collect::<Vec<_>>());
            while let Some(next) = unseen.pop() {
                unseen.extend(classes[next].interfaces.iter().filter(|&&interface| all.insert(interface)));
            }
            class
                .interfaces
                .iter()
                .try_for_each(|&interface| writeln!(out, "{bars}implements {} (declared intf)", label(interface)))?;
            all.into_iter()
                .filter(|interface| !class.interfaces.contains(interface))
                .try_for_each(|interface| writeln!(out, "{bars}implements {} (inherited intf)", label(interface)))?;
        }
        pending.extend(children.remove(&Some(index)).into_iter().flatten().map(|child| (child, depth + 1)));
    }
    Ok(())
}
