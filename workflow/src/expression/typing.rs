//! The type that an expression will have, as far as its names have types.

use std::borrow::Cow;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};

use super::{arithmetic, instrumentation};
use crate::wording::quoted_list;
use crate::{Pins, Type};

pub enum Shape<'a> {
    Plain(Type),
    /// An object with these fields and no others.
    Fields(Cow<'a, Pins>),
}

pub trait Names {
    fn shape(&self, name: &str) -> Result<Shape<'_>, String>;
}

pub fn type_of(text: &str, names: &dyn Names) -> Result<Type, String> {
    Inference { names, locals: Vec::new(), tested: Vec::new() }.of(&*super::parse(text)?)
}

struct Inference<'a> {
    names: &'a dyn Names,
    /// The variables of the macros around the present place.
    locals: Vec<String>,
    /// The fields that `has` has asked about, which therefore need not exist.
    tested: Vec<String>,
}

impl Inference<'_> {
    fn shape(&self, name: &String) -> Result<Shape<'_>, String> {
        if self.locals.contains(name) {
            Ok(Shape::Plain(Type::Any))
        } else {
            self.names.shape(name)
        }
    }

    fn of(&mut self, tree: &IdedExpr) -> Result<Type, String> {
        Ok(match &tree.expr {
            Expr::Literal(LiteralValue::Boolean(_)) => Type::Boolean,
            Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_)) => Type::Integer,
            Expr::Literal(LiteralValue::Double(_)) => Type::Number,
            Expr::Literal(LiteralValue::String(_)) => Type::String,
            Expr::Ident(name) => match self.shape(name)? {
                Shape::Plain(kind) => kind,
                Shape::Fields(_) => Type::Object,
            },
            Expr::Select(select) => {
                let field = &select.field;
                expect(self.of(&select.operand)?, Type::Object, &format!(".{field}"))?;
                match &select.operand.expr {
                    _ if select.test => {
                        self.tested.push(field.clone());
                        Type::Boolean
                    }
                    Expr::Ident(name) => match self.shape(name)? {
                        Shape::Fields(pins) if self.tested.contains(field) => {
                            pins.get(field).map_or(Type::Any, |pin| pin.kind)
                        }
                        Shape::Fields(pins) => {
                            pins.get(field)
                                .ok_or_else(|| {
                                    format!(
                                        "{name} has no \"{field}\"; it has {}",
                                        quoted_list(pins.keys())
                                    )
                                })?
                                .kind
                        }
                        Shape::Plain(_) => Type::Any,
                    },
                    _ => Type::Any,
                }
            }
            Expr::List(list) => {
                list.elements.iter().try_for_each(|element| self.of(element).map(drop))?;
                Type::List
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.of(&entry.key).and(self.of(&entry.value))?;
                    }
                }
                Type::Object
            }
            Expr::Comprehension(comprehension) => {
                self.of(&comprehension.iter_range)?;
                let outer = self.locals.len();
                self.locals.extend(
                    [&comprehension.iter_var, &comprehension.accu_var]
                        .into_iter()
                        .chain(&comprehension.iter_var2)
                        .cloned(),
                );
                self.of(&comprehension.loop_step)?;
                self.locals.truncate(outer);
                if self.of(&comprehension.accu_init)? == Type::List {
                    Type::List
                } else {
                    Type::Boolean
                }
            }
            Expr::Call(call) => self.of_call(call)?,
            Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Type::Any,
        })
    }

    fn of_call(&mut self, call: &CallExpr) -> Result<Type, String> {
        use operators::{
            CONDITIONAL, EQUALS, GREATER, GREATER_EQUALS, LESS, LESS_EQUALS, LOGICAL_AND,
            LOGICAL_NOT, LOGICAL_OR, NEGATE, NOT_EQUALS,
        };
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let operands = operands.map(|operand| self.of(operand)).collect::<Result<Vec<_>, _>>()?;
        let function = call.func_name.as_str();
        let sign = call.func_name.trim_matches('_');
        Ok(match (function, &operands[..]) {
            (LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT, all) => {
                all.iter().try_for_each(|operand| expect(*operand, Type::Boolean, sign))?;
                Type::Boolean
            }
            (EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, &[a, b]) => {
                alike(a, b, sign)?;
                Type::Boolean
            }
            (CONDITIONAL, &[condition, a, b]) => {
                expect(condition, Type::Boolean, "?").map(|()| a.or(b))?
            }
            (instrumentation::COUNTED, &[a]) => a,
            (NEGATE, &[a]) => expect(a, Type::Number, sign).map(|()| a)?,
            (arithmetic::ADD, &[a, b])
                if [a, b].iter().any(|operand| matches!(operand, Type::String | Type::List)) =>
            {
                alike(a, b, sign)?
            }
            (_, &[a, b]) if arithmetic::is_operation(function) => {
                expect(a, Type::Number, sign).and(expect(b, Type::Number, sign))?;
                if function == arithmetic::DIVIDE { Type::Number } else { a.or(b) }
            }
            ("size" | "int" | "uint", _) => Type::Integer,
            ("double", _) => Type::Number,
            ("string", _) => Type::String,
            ("contains" | "startsWith" | "endsWith" | "matches" | "bool" | operators::IN, _) => {
                Type::Boolean
            }
            ("dyn" | "bytes", _) => Type::Any,
            _ if function.starts_with(char::is_alphabetic) => {
                return Err(format!("there is no function {function}"));
            }
            _ => Type::Any,
        })
    }
}

fn expect(found: Type, wanted: Type, user: &str) -> Result<(), String> {
    found
        .fits(wanted)
        .then_some(())
        .ok_or_else(|| format!("type mismatch: {user} takes {wanted}, and gets {found}"))
}

fn alike(a: Type, b: Type, sign: &str) -> Result<Type, String> {
    (a.fits(b) || b.fits(a))
        .then(|| a.or(b))
        .ok_or_else(|| format!("type mismatch: {a} {sign} {b}"))
}
