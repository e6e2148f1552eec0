//! Guards, inputs and results, in CEL.

mod arithmetic;
mod instrumentation;
mod scope;
mod typing;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr, IdedExpr};
use cel::parser::Parser;
use cel::{Context, Env, RuntimeOptions};
use parking_lot::Mutex;
use serde_json::Value;

pub use self::scope::{INPUT, RESULTS, RUNS, Scope, identifier};
pub use self::typing::{Names, Shape, type_of};

const MAX_BYTES: usize = 2000;
const MAX_DEPTH: u16 = 32;
const MAX_ITERATIONS: u64 = 100_000;
const MAX_REMEMBERED: usize = 10_000;

/// Parsed trees are cached, since parsing takes far longer than a step does, and instances share
/// their expressions.
fn parse(text: &str) -> Result<Arc<IdedExpr>, String> {
    static PARSED: LazyLock<Mutex<HashMap<String, Arc<IdedExpr>>>> = LazyLock::new(Mutex::default);
    if let Some(known) = PARSED.lock().get(text) {
        return Ok(known.clone());
    }
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    let mut tree = Parser::new().max_recursion_depth(MAX_DEPTH).parse(text).map_err(|all| {
        let first =
            all.errors.first().map(|error| format!("column {}: {}", error.pos.1, error.msg));
        first.unwrap_or_default()
    })?;
    prepare(&mut tree, 2 * MAX_DEPTH)?;
    let tree = Arc::new(tree);
    let mut parsed = PARSED.lock();
    if parsed.len() >= MAX_REMEMBERED {
        parsed.clear();
    }
    parsed.insert(text.into(), tree.clone());
    Ok(tree)
}

fn prepare(tree: &mut IdedExpr, depth_left: u16) -> Result<(), String> {
    let depth_left = depth_left.checked_sub(1).ok_or("it is nested too deeply")?;
    let builds = match &tree.expr {
        Expr::Call(call) => arithmetic::is_addition(call),
        other => matches!(other, Expr::List(_) | Expr::Map(_)),
    };
    let parts: Vec<&mut IdedExpr> = match &mut tree.expr {
        Expr::Call(call) => {
            arithmetic::redirect(call);
            call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
        }
        Expr::Comprehension(comprehension) => {
            instrumentation::wrap(&mut comprehension.iter_range, instrumentation::IN_ORDER);
            vec![
                &mut comprehension.iter_range,
                &mut comprehension.loop_cond,
                &mut comprehension.loop_step,
            ]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().filter_map(|element| match &mut element.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            entries.flatten().collect()
        }
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Struct(_) => return Err("there are no message types; write {'key': value}".into()),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    };
    for part in parts {
        prepare(part, depth_left)?;
        if builds {
            instrumentation::wrap(part, instrumentation::COUNTED);
        }
    }
    Ok(())
}

pub fn evaluate(text: &str, scope: &Scope) -> Result<Value, String> {
    static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
        let mut env = Env::stdlib();
        env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
        env.into()
    });
    let tree = parse(text)?;
    let mut context = Context::with_env(ENV.clone());
    arithmetic::install(&mut context);
    instrumentation::install(&mut context);
    for name in tree.references().variables() {
        if let Some(value) = scope.get(name) {
            context.add_variable_from_value(name, to_cel(&value));
        }
    }
    let value = context.resolve(&tree).map_err(|error| error.to_string())?;
    value.json().map_err(|_| "its value has no form in JSON".into())
}

/// The `cel` crate's own conversion makes positive integers unsigned, which then mix with no
/// literal.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            let whole =
                number.as_i64().map(cel::Value::Int).or(number.as_u64().map(cel::Value::UInt));
            whole.or(number.as_f64().map(cel::Value::Float)).unwrap_or(cel::Value::Null)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), to_cel(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};
    use serde_json::json;

    use super::*;

    fn value(text: &str) -> Result<Value, String> {
        let input = json!({"n": 7, "x": 0.5, "id": 9_007_199_254_740_993_i64, "items": [1, 2.5], "name": "ana"});
        evaluate(text, &Scope::new(input.as_object().unwrap(), ["never run"]))
    }

    #[test]
    fn numbers_mix_and_divide_as_people_expect() {
        for (text, expected) in [
            ("n + x", json!(7.5)),
            ("n / 2", json!(3.5)),
            ("(n + 1) / 2 % 3", json!(1)),
            ("id + 1", json!(9_007_199_254_740_994_i64)),
            ("n > 6.5 && x < 1 && n == 7.0", json!(true)),
            ("items.map(it, it * 2)", json!([2, 5.0])),
            (
                "{'text': name + '!', 'all': items + [input.n]}",
                json!({"text": "ana!", "all": [1, 2.5, 7]}),
            ),
            ("input.map(key, key)", json!(["id", "items", "n", "name", "x"])),
            ("has(never_run.n) ? never_run.n : runs.never_run", json!(0)),
        ] {
            assert_eq!(value(text), Ok(expected), "{text}");
        }
        for text in ["n / 0", "x / 0", "id * id", "name - 1", "absent", "n +"] {
            assert!(value(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_text_panics_or_runs_away() {
        let nested = format!("{}1{}", "items.map(it, ".repeat(25), ")".repeat(25));
        for text in [
            "(".repeat(1999),
            "1+".repeat(999) + "1",
            "!".repeat(1990) + "n",
            "n".to_owned() + &".a".repeat(990),
            nested,
        ] {
            assert!(value(&text).is_err() || text.starts_with('!'), "{text}");
        }
        for step in ["a + a + a + a", "[a, a, a, a]", "{1: a, 2: a, 3: a, 4: a}"] {
            let text = format!("size([name]{})", format!(".map(a, {step})").repeat(15));
            assert!(value(&text).unwrap_err().contains("32 MiB"), "{step}");
        }
        let words: Vec<_> = "n x items name ( ) [ ] { } . , : ? + - * / % ! < == && in has map all size int ' \" \\ 0 1u 1e999 9223372036854775807 b'a' null é".split(' ').collect();
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..3000 {
            let text: String =
                (0..rng.random_range(0..9)).map(|_| *words.choose(&mut rng).unwrap()).collect();
            assert_eq!(value(&text).is_ok(), value(&format!(" {text} ")).is_ok(), "{text}");
        }
    }
}
