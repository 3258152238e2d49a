//! The `[[field]]` tables of a proxy's or a gateway's config.

use clap::{Args, ValueEnum};
use http::Method;
use sealane::internal::json::Path;
use sealane::internal::jwe::{Dialect, Field, FieldType};
use sealane_http::internal::{Direction, FieldRule, PathPattern};

use crate::config::{Document, values};
use crate::failure::Outcome;
use crate::profile::Profile;

#[derive(Clone, Copy, ValueEnum)]
enum Message {
    Request,
    Response,
}

#[derive(Args)]
struct FieldTable {
    #[arg(long)]
    path: Option<PathPattern>,
    #[arg(long, value_parser = values::method)]
    methods: Option<Vec<Method>>,
    #[arg(long, value_enum)]
    profiles: Option<Vec<Profile>>,
    #[arg(long = "in", value_enum)]
    message: Option<Message>,
    #[arg(long)]
    from: Option<Path>,
    #[arg(long)]
    to: Option<Path>,
    #[arg(long = "type")]
    kind: Option<FieldType>,
    #[arg(long)]
    optional: bool,
    #[arg(long)]
    clear: bool,
}

/// Each rule, with the dialects that it is for.
#[derive(Default)]
pub struct FieldRules(Vec<(Vec<Dialect>, FieldRule)>);

impl FieldRules {
    /// `on` are the profiles in use.
    pub fn read(tables: &[Document], on: &[Profile]) -> Outcome<Self> {
        let read = |table: &Document| table.parse::<FieldTable>()?.rule(on).map_err(|why| table.error(why));
        tables.iter().map(read).collect::<Outcome<_>>().map(Self)
    }

    pub fn of(&self, dialect: Dialect) -> Vec<FieldRule> {
        self.0.iter().filter(|(dialects, _)| dialects.contains(&dialect)).map(|(_, rule)| rule.clone()).collect()
    }
}

impl FieldTable {
    fn rule(self, on: &[Profile]) -> Result<(Vec<Dialect>, FieldRule), &'static str> {
        let dialects: Vec<_> = self.profiles.as_deref().unwrap_or(on).iter().filter_map(|it| it.dialect()).collect();
        if dialects.is_empty() || self.profiles.iter().flatten().any(|it| it.dialect().is_none() || !on.contains(it)) {
            return Err("field rules are for the JWE profiles that `profile` turns on");
        }
        let path = self.path.ok_or("this rule needs a `path`, such as /cards/*")?;
        let direction = match self.message.ok_or("this rule needs `in`: \"request\" or \"response\"")? {
            Message::Request => Direction::Request,
            Message::Response => Direction::Response,
        };
        let field = match self.from {
            None if self.clear && self.to.is_none() && self.kind.is_none() && !self.optional => None,
            _ if self.clear => return Err("a rule with `clear` has no `from`, `to`, `type` or `optional`"),
            None => return Err("this rule needs `from`, the field's JSON path, or `clear = true`"),
            Some(from) => {
                let kind = self.kind.or(from.is_root().then_some(FieldType::JSON));
                let kind = kind.ok_or("this rule needs a `type`: string, number, boolean, object, array or json")?;
                Some(Field::new(from.clone(), self.to.unwrap_or(from), kind, self.optional)?)
            }
        };
        Ok((dialects, FieldRule { path, methods: self.methods, direction, field }))
    }
}
