//! Arithmetic that mixes integers and decimals. CEL keeps the two apart. JSON does not, so whether
//! `total / 2` truncated, or `total * 1.5` failed, would depend on how some program had printed
//! `total`.

use cel::common::ast::{CallExpr, Expr, operators};
use cel::extractors::Arguments;
use cel::{Context, ExecutionError, Value};

type Operation = (&'static str, &'static str, fn(i64, i64) -> Option<i64>, fn(f64, f64) -> f64);

pub const ADD: &str = "+";
pub const DIVIDE: &str = "/";
const OPERATIONS: [Operation; 5] = [
    (operators::ADD, ADD, i64::checked_add, |a, b| a + b),
    (operators::SUBSTRACT, "-", i64::checked_sub, |a, b| a - b),
    (operators::MULTIPLY, "*", i64::checked_mul, |a, b| a * b),
    (operators::DIVIDE, DIVIDE, i64::checked_div, |a, b| a / b),
    (operators::MODULO, "%", i64::checked_rem, |a, b| a % b),
];

pub fn is_operation(function: &str) -> bool {
    OPERATIONS.iter().any(|operation| operation.1 == function)
}

/// Whether the call is one by which a macro adds to its own result. Such calls are left as they
/// are.
fn is_a_macros(call: &CallExpr) -> bool {
    matches!(call.args.first().map(|argument| &argument.expr), Some(Expr::Ident(name)) if name.starts_with('@'))
}

pub fn is_addition(call: &CallExpr) -> bool {
    call.func_name == operators::ADD && !is_a_macros(call)
}

pub fn redirect(call: &mut CallExpr) {
    if let Some(operation) =
        OPERATIONS.iter().find(|operation| operation.0 == call.func_name && !is_a_macros(call))
    {
        call.func_name = operation.1.into();
    }
}

pub fn install(context: &mut Context<'_, '_>) {
    for operation in OPERATIONS {
        let function = move |Arguments(operands): Arguments| {
            apply(operation, &operands)
                .map_err(|why| ExecutionError::function_error(operation.1, why))
        };
        // Adding a function fails only for a name that is taken.
        let _ = context.add_function(operation.1, function);
    }
}

#[expect(clippy::cast_precision_loss, reason = "that is what mixing means")]
fn decimal(value: &Value) -> Option<f64> {
    match *value {
        Value::Int(number) => Some(number as f64),
        Value::UInt(number) => Some(number as f64),
        Value::Float(number) => Some(number),
        _ => None,
    }
}

fn apply(
    (_, name, whole, fractional): Operation,
    operands: &[Value],
) -> Result<Value, &'static str> {
    const UNFIT: &str = "the result is too large, or a division by zero";
    match operands {
        [Value::Int(a), Value::Int(b)] if name != DIVIDE || a.checked_rem(*b) == Some(0) => {
            whole(*a, *b).map(Value::Int).ok_or(UNFIT)
        }
        [Value::String(a), Value::String(b)] if name == ADD => Ok(format!("{a}{b}").into()),
        [Value::List(a), Value::List(b)] if name == ADD => Ok([&a[..], &b[..]].concat().into()),
        [a, b] => {
            let (a, b) = decimal(a).zip(decimal(b)).ok_or("it takes two numbers")?;
            Some(fractional(a, b))
                .filter(|result| result.is_finite())
                .map(Value::Float)
                .ok_or(UNFIT)
        }
        _ => Err("it takes two numbers"),
    }
}
