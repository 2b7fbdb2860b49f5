//! Walks a merged preset along the table of keys: checks each value, and finds the one that counts for each setting.

use blueshift_formats::{Fault, one_of};
use serde_json::Value;

use crate::{
    Effect, Resolved,
    document::Document,
    error::dotted,
    extends::Merged,
    keys::{Key, ROOT, Role, Setting, spelt_out},
    kind::expected,
};

/// The values of a preset, all of which have been checked.
pub(crate) struct Survey<'a> {
    merged: &'a Merged,
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    path: Vec<String>,
    value: &'a Value,
    setting: Option<Setting>,
    effect: Effect,
}

impl<'a> Survey<'a> {
    pub fn of(merged: &'a Merged) -> Result<Self, Fault> {
        let mut survey = Self { merged, entries: Vec::new() };
        survey.section(ROOT, &merged.json, &[]).map(|()| survey)
    }

    /// `null` if it is not set.
    pub fn get(&self, setting: Setting) -> &'a Value {
        self.entry(setting).map_or(&Value::Null, |entry| entry.value)
    }

    /// The file that set it.
    pub fn source(&self, setting: Setting) -> Option<&Document> {
        self.entry(setting).map(|entry| self.merged.source(&entry.path))
    }

    /// A fault at the key that set it.
    pub fn refusal(&self, setting: Setting, problem: &str) -> Fault {
        Fault { path: self.entry(setting).map(|entry| entry.path.clone()).unwrap_or_default(), problem: problem.into() }
    }

    pub fn notice(&self) -> Option<String> {
        let ignored = self.entries.iter().filter(|entry| entry.effect == Effect::Ignored && !entry.value.is_null());
        let keys: Vec<String> =
            ignored.map(|entry| dotted(&entry.path).trim_start_matches("runtime.").into()).collect();
        let notice = format!("these keys of the preset only tune Doppler, and have no effect: {}", keys.join(", "));
        (!keys.is_empty()).then_some(notice)
    }

    pub fn values(&self) -> Vec<Resolved> {
        let mut values = Vec::new();
        for entry in &self.entries {
            // No deeper than the keys above a value are known ones, and so short.
            let depth = if entry.effect == Effect::Honoured { 2 } else { 1 };
            self.leaves(&entry.path, entry.value, entry.effect, depth, &mut values);
        }
        values
    }

    /// The members of an object may come from several files.
    fn leaves(&self, path: &[String], value: &Value, effect: Effect, depth: usize, values: &mut Vec<Resolved>) {
        match value {
            Value::Object(members) if depth > 0 => {
                for (name, value) in members {
                    self.leaves(&below(path, name), value, effect, depth - 1, values);
                }
            }
            _ => {
                let source = self.merged.source(path).name.clone();
                values.push(Resolved { key: dotted(path), value: value.clone(), source, effect });
            }
        }
    }

    fn entry(&self, setting: Setting) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.setting == Some(setting))
    }

    fn section(&mut self, keys: &[Key], json: &'a Value, path: &[String]) -> Result<(), Fault> {
        let (names, roles) = spelt_out(keys);
        for (name, value) in json.as_object().ok_or_else(|| within(path, expected("an object")))? {
            let path = below(path, name);
            let role = roles[one_of("key", name, &names).map_err(|why| within(&path, Fault::new(why)))?];
            let (kind, setting, effect) = match role {
                Role::Section(_) if value.is_null() => continue,
                Role::Section(keys) => {
                    self.section(keys, value, &path)?;
                    continue;
                }
                Role::Describes(kind) => (kind, None, None),
                Role::Sets(setting, kind) => (kind, Some(setting), Some(Effect::Honoured)),
                Role::Holds(kind) => (kind, None, Some(Effect::Honoured)),
                Role::Tunes(kind) => (kind, None, Some(Effect::Ignored)),
            };
            if !value.is_null() {
                kind.check(value).map_err(|fault| within(&path, fault))?;
            }
            if let Some(effect) = effect {
                self.add(Entry { path, value, setting, effect })?;
            }
        }
        Ok(())
    }

    /// Of two keys for one setting, the stronger file's counts, as if they were one key.
    fn add(&mut self, new: Entry<'a>) -> Result<(), Fault> {
        let Some(old) = self.entries.iter_mut().find(|old| new.setting.is_some() && old.setting == new.setting) else {
            self.entries.push(new);
            return Ok(());
        };
        let [old_claim, new_claim] = [&*old, &new].map(|it| (self.merged.rank(&it.path), !it.value.is_null()));
        if old_claim == new_claim && old.value != new.value {
            let problem = format!("{} sets the same thing to another value; keep one of them", dotted(&old.path));
            return Err(Fault { path: new.path, problem });
        }
        if new_claim > old_claim {
            *old = new;
        }
        Ok(())
    }
}

fn below(path: &[String], name: &str) -> Vec<String> {
    [path, &[name.into()]].concat()
}

fn within(path: &[String], fault: Fault) -> Fault {
    Fault { path: [path, &fault.path].concat(), ..fault }
}
