//! Arguments as Python takes them: each by position or by name.

use minijinja::{Error, ErrorKind, Value, value::Kwargs};

use super::invalid;

/// The argument for each of `names`, if it was given.
pub fn bind<const N: usize>(args: &[Value], names: [&str; N]) -> Result<[Option<Value>; N], Error> {
    let (positional, named) = match args {
        [positional @ .., last] if last.is_kwargs() => (positional, Some(Kwargs::try_from(last.clone())?)),
        _ => (args, None),
    };
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut bound = std::array::from_fn(|index| positional.get(index).cloned());
    if let Some(named) = named {
        for (slot, name) in bound.iter_mut().zip(names).filter(|(slot, name)| slot.is_none() && named.has(name)) {
            *slot = Some(named.get::<&Value>(name)?.clone());
        }
        named.assert_all_used()?;
    }
    Ok(bound)
}

/// An argument that is a string, or is left out or None.
pub fn text(argument: &Option<Value>) -> Result<Option<&str>, Error> {
    let given = argument.as_ref().filter(|value| !value.is_none());
    given.map(|value| value.as_str().ok_or_else(|| invalid(format!("a {} is not a string", value.kind())))).transpose()
}

/// An argument that is an integer, or is left out or None.
pub fn integer(argument: Option<Value>) -> Result<Option<i64>, Error> {
    argument.filter(|value| !value.is_none()).map(i64::try_from).transpose()
}

/// An argument that is false if it is left out.
pub fn flag(argument: Option<Value>) -> bool {
    argument.is_some_and(|value| value.is_true())
}
