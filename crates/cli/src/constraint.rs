//! The options that give a reply its form.

use std::path::PathBuf;

use anyhow::{Context, Result};
use blueshift::Constraint;
use clap::Args;

use crate::text::read_text;

#[derive(Args)]
#[group(multiple = false, conflicts_with = "stop")]
#[command(next_help_heading = "Form (the reply has it, or ends by its length; the prompt should ask for it too)")]
pub struct ConstraintArgs {
    /// Reply in JSON that is valid under this JSON Schema
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Reply with a match of this regular expression
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Reply in the language of this Lark grammar
    #[arg(long, value_name = "FILE")]
    grammar: Option<PathBuf>,
}

impl ConstraintArgs {
    pub fn read(&self) -> Result<Option<Constraint>> {
        if let Some(path) = &self.schema {
            let context = || format!("cannot read {} as JSON", path.display());
            let schema = serde_json::from_str(&read_text(path)?).with_context(context)?;
            return Ok(Some(Constraint::JsonSchema(schema)));
        }
        let grammar = self.grammar.as_deref().map(read_text).transpose()?;
        Ok(grammar.map(Constraint::Lark).or(self.regex.clone().map(Constraint::Regex)))
    }
}
