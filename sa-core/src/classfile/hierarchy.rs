//! Finds the type that stands for several classes where paths of a method meet.
//!
//! A class that was never loaded has no known superclass. What the code uses it as tells enough.

use crate::memory::Read;
use crate::vm::Class;
use rustc_hash::FxHashMap;

pub const OBJECT: &[u8] = b"java/lang/Object";
/// More than any real class has.
const MAX_ANCESTORS: usize = 64;
/// Two array types that differ further down than this meet as arrays of objects.
const MAX_DIMENSIONS: usize = 8;

/// The name of a class or the descriptor of an array, as a constant pool has it.
pub type Name = Vec<u8>;

/// The superclass of each loaded class, and none for an interface or for `Object`.
#[derive(Default)]
pub struct Hierarchy(FxHashMap<Name, Option<Name>>);

/// The hierarchy, with what one method's code implies about the classes that are not in it.
pub struct Supertypes<'h> {
    loaded: &'h Hierarchy,
    implied: FxHashMap<Name, Vec<Name>>,
    /// Types that are not loaded although a loaded class is used as one, which only an interface allows.
    interfaces: Vec<Name>,
}

/// The name of the element type of an array of references.
pub fn element(array: &[u8]) -> Option<&[u8]> {
    match array {
        [b'[', b'L', name @ .., b';'] => Some(name),
        [b'[', b'[', ..] => Some(&array[1..]),
        _ => None,
    }
}

pub fn array_of(element: &[u8]) -> Name {
    if element.starts_with(b"[") { [b"[", element].concat() } else { [b"[L", element, b";"].concat() }
}

impl Hierarchy {
    /// The first class of each name wins.
    pub fn add(&mut self, class: Class) -> Read<()> {
        let superclass =
            if class.is_interface()? { None } else { class.superclass()?.map(Class::symbol).transpose()? };
        self.0.entry(class.symbol()?).or_insert(superclass);
        Ok(())
    }
}

impl<'h> Supertypes<'h> {
    pub fn new(loaded: &'h Hierarchy) -> Self {
        Self { loaded, implied: FxHashMap::default(), interfaces: Vec::new() }
    }

    /// Notes that the code takes a `value` where it needs a `wanted`.
    pub fn imply(&mut self, mut value: &[u8], mut wanted: &[u8]) {
        while let Some(elements) = element(value).zip(element(wanted)) {
            (value, wanted) = elements;
        }
        let list = match (self.loaded.0.get(value), self.loaded.0.get(wanted)) {
            _ if value == wanted || value.starts_with(b"[") || wanted.starts_with(b"[") => return,
            // The verifier takes anything for an interface.
            (_, Some(None)) | (Some(_), Some(_)) => return,
            (Some(_), None) => &mut self.interfaces,
            (None, _) => self.implied.entry(value.into()).or_default(),
        };
        if list.len() < MAX_ANCESTORS && !list.iter().any(|known| known == wanted) {
            list.push(wanted.into());
        }
    }

    /// The type itself and all that it is known to extend.
    fn ancestors(&self, name: &[u8]) -> Vec<Name> {
        let (mut base, mut dimensions) = (name, 0);
        while let Some(inner) = element(base).filter(|_| dimensions < MAX_DIMENSIONS) {
            (base, dimensions) = (inner, dimensions + 1);
        }
        let (mut found, mut next) = (vec![base], 0);
        while let Some(&class) = found.get(next).filter(|_| found.len() < MAX_ANCESTORS) {
            let parents =
                self.loaded.0.get(class).into_iter().flatten().chain(self.implied.get(class).into_iter().flatten());
            for parent in parents.filter(|parent| !self.interfaces.contains(parent)) {
                if !found.contains(&&**parent) {
                    found.push(parent);
                }
            }
            next += 1;
        }
        let mut found: Vec<Name> = found.into_iter().filter(|class| *class != OBJECT).map(Name::from).collect();
        found.push(OBJECT.into());
        for _ in 0..dimensions {
            found = found.iter().map(|inner| array_of(inner)).chain([OBJECT.into()]).collect();
        }
        found
    }

    /// The most specific type that all of `names` extend.
    pub fn common(&self, names: &[&[u8]]) -> Name {
        let [first, others @ ..] = names else { return OBJECT.into() };
        if others.is_empty() {
            return first.to_vec();
        }
        let mut shared = self.ancestors(first);
        for ancestors in others.iter().map(|other| self.ancestors(other)) {
            shared.retain(|candidate| ancestors.contains(candidate));
        }
        shared.into_iter().rev().max_by_key(|candidate| self.ancestors(candidate).len()).unwrap_or(OBJECT.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_common_type_comes_from_the_hierarchy_or_from_use() {
        let classes = [("A", Some("java/lang/Object")), ("B", Some("A")), ("C", Some("A")), ("I", None)];
        let loaded =
            Hierarchy(classes.map(|(name, parent)| (name.into(), parent.map(Name::from))).into_iter().collect());
        let mut types = Supertypes::new(&loaded);
        assert_eq!(types.common(&[b"B", b"C"]), b"A");
        assert_eq!(types.common(&[b"[[LB;", b"[[LC;"]), b"[[LA;");
        assert_eq!(types.common(&[b"[[I", b"[LC;"]), b"[Ljava/lang/Object;");
        assert_eq!(types.common(&[b"B", b"Unloaded"]), OBJECT);
        types.imply(b"Unloaded", b"I");
        types.imply(b"Unloaded", b"C");
        assert_eq!(types.common(&[b"B", b"Unloaded"]), b"A");
    }
}
