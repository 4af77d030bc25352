//! The answers of `rsa inspect`.

use super::value::{Inline, Tree, class_name, source_name};
use crate::print::{Escaped, Out};
use sa_core::analysis::inspect::{ClassLayout, Inspection, Retention, Structure};
use std::io::{Result, Write};

pub fn inspection(out: &mut Out, inspection: &Inspection) -> Result<()> {
    match inspection {
        Inspection::Value { value } => writeln!(out, "{}", Tree(value)),
        Inspection::Class(layout) => class(out, layout),
        Inspection::Instances { class, total, instances } => {
            writeln!(out, "{} of {}, {} bytes", live_instances(total.instances), class_name(class), total.bytes)?;
            instances.iter().try_for_each(|instance| writeln!(out, "{}", Inline(instance)))?;
            match total.instances.saturating_sub(instances.len() as u64) {
                0 => Ok(()),
                more => writeln!(out, "... {more} more"),
            }
        }
        Inspection::Address(found) => writeln!(out, "{:?} is {}", found.address, Escaped(&found.description)),
        Inspection::Structure(found) => structure(out, found),
        Inspection::Path(found) => retention(out, found),
    }
}

fn live_instances(count: u64) -> String {
    format!("{count} live instance{}", if count == 1 { "" } else { "s" })
}

fn class(out: &mut Out, class: &ClassLayout) -> Result<()> {
    write!(out, "class {}", class_name(&class.name))?;
    class.superclass.iter().try_for_each(|superclass| write!(out, " extends {}", class_name(superclass)))?;
    class.interfaces.iter().enumerate().try_for_each(|(index, interface)| {
        write!(out, "{} {}", if index == 0 { " implements" } else { "," }, Escaped(interface))
    })?;
    let module = class.module.as_ref().map(|module| format!(", in {module}")).unwrap_or_default();
    let state = if class.initialized { "" } else { ", not initialised" };
    writeln!(
        out,
        "\n  at {:?}, of {}{}{state}",
        class.address,
        Escaped(class.loader.as_deref().unwrap_or("the boot loader")),
        Escaped(&module)
    )?;
    writeln!(
        out,
        "\nAn instance takes {} bytes{}",
        class.instance_bytes,
        class.element_bytes.map(|bytes| format!(" and {bytes} for each element")).unwrap_or_default()
    )?;
    for field in &class.fields {
        let origin = if field.injected {
            " (added by the JVM)".into()
        } else if field.declared_in == class.name {
            String::new()
        } else {
            format!(" (from {})", field.declared_in)
        };
        writeln!(
            out,
            "  {:5}  {} {}{}",
            field.offset,
            Escaped(&source_name(&field.descriptor)),
            Escaped(&field.name),
            Escaped(&origin)
        )?;
    }
    write!(out, "{}", if class.statics.is_empty() { "" } else { "\nStatic fields\n" })?;
    class.statics.iter().try_for_each(|field| {
        let value = field.value.as_ref().map(|value| format!(" = {}", Inline(value))).unwrap_or_default();
        writeln!(out, "  {} {}{value}", Escaped(&source_name(&field.descriptor)), Escaped(&field.name))
    })
}

fn structure(out: &mut Out, structure: &Structure) -> Result<()> {
    let assigned =
        |value: &Option<String>| value.as_ref().map(|value| format!(" = {}", Escaped(value))).unwrap_or_default();
    let place = structure.address.map(|address| format!("@{address:?}")).unwrap_or_default();
    writeln!(out, "{}{place} ({} bytes){}", Escaped(&structure.type_name), structure.size, assigned(&structure.value))?;
    structure.members.iter().try_for_each(|member| {
        let offset = member.offset.map_or("static".into(), |offset| offset.to_string());
        writeln!(
            out,
            "  {offset:>6}  {} {}{}",
            Escaped(&member.type_name),
            Escaped(&member.name),
            assigned(&member.value)
        )
    })
}

fn retention(out: &mut Out, retention: &Retention) -> Result<()> {
    match (retention.instances, retention.compared) {
        (None, _) => {}
        (Some(0), _) => writeln!(out, "The class has no live instance. This is about the class itself.\n")?,
        (Some(all), compared) if all > compared as u64 => {
            writeln!(out, "{all} live instances, of which {compared} are compared.\n")?
        }
        (Some(all), _) => writeln!(out, "{}.\n", live_instances(all))?,
    }
    for (index, path) in std::iter::once(&retention.main).chain(&retention.others).enumerate() {
        let Some(root) = &path.root else {
            return writeln!(out, "No strong or soft reference leads there, so a collection can free it.");
        };
        if retention.compared > 1 {
            writeln!(
                out,
                "{}{} of {} are held like this:",
                if index > 0 { "\n" } else { "" },
                path.holds,
                retention.compared
            )?;
        }
        writeln!(out, "Root: {}", Escaped(root))?;
        for hop in &path.chain {
            writeln!(out, "  {}", Inline(&hop.object))?;
            let repeats =
                if hop.repeats > 0 { format!(", and so on through {} more", hop.repeats) } else { String::new() };
            hop.via.iter().try_for_each(|via| writeln!(out, "    -> {}{repeats}", Escaped(via)))?;
        }
    }
    Ok(())
}
