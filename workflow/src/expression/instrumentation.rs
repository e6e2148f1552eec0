//! Settles what CEL leaves open: how much an expression may build, and the order of a map's keys.
//! Calls to these functions are put into each expression. No user can write their names.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cel::common::ast::{CallExpr, Expr, IdedExpr};
use cel::{Context, ExecutionError, Value};

pub const COUNTED: &str = "@counted";
pub const IN_ORDER: &str = "@in_order";
const MAX_BUILT_BYTES: usize = 32 * 1024 * 1024;

pub fn wrap(tree: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(tree)];
    tree.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args });
}

fn size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::List(items) => items.iter().map(size).sum(),
            Value::Map(fields) => {
                fields.map.iter().map(|(key, field)| key.to_string().len() + size(field)).sum()
            }
            _ => 0,
        }
}

pub fn install(context: &mut Context<'_, '_>) {
    let built = AtomicUsize::new(0);
    let counted = move |value: Value| {
        let is_within = built.fetch_add(size(&value), Relaxed) <= MAX_BUILT_BYTES;
        is_within.then_some(value).ok_or_else(|| {
            ExecutionError::function_error("the expression", "it builds more than 32 MiB")
        })
    };
    let in_order = |value: Value| {
        let Value::Map(fields) = &value else { return Ok(value) };
        let mut keys: Vec<_> = fields.map.keys().collect();
        keys.sort();
        Ok::<_, ExecutionError>(Value::List(Arc::new(keys.into_iter().map(Value::from).collect())))
    };
    // Adding a function fails only for a name that is taken.
    let _ = context.add_function(COUNTED, counted);
    let _ = context.add_function(IN_ORDER, in_order);
}
