//! A stack calculator with a typed fast path that falls back, mid-stream, to a general one.
//!
//! `cargo run --example interpreter -- 7 2 / 4 '*'` evaluates its arguments; with none, it runs a
//! few samples.
//!
//! `integers` knows only `i64`. When a guard fails, it hands its state and the token that it could
//! not handle to `general`, which hands back as soon as only integers are left. Either may wait for
//! input. However often they switch, there is one frame, and the caller just awaits a result.

use std::fmt;
use std::process::ExitCode;

use dunlin::{guard, side_exit};
use tokio::sync::mpsc;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Integer(i64),
    Real(f64),
}

#[derive(Clone, Copy)]
enum Token {
    Push(Value),
    Apply(Operator),
}

#[derive(Clone, Copy)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// The tokens still to come, and how many times the fast path has been left.
struct Input {
    tokens: mpsc::Receiver<Token>,
    fallbacks: usize,
}

type Outcome = Result<Value, String>;

#[dunlin::coroutine]
async fn integers(input: &mut Input, mut stack: Vec<i64>) -> Outcome {
    while let Some(token) = input.tokens.recv().await {
        // The state changes only after the guard, so that `general` can redo this very token.
        let (operands, result) = match (token, &stack[..]) {
            (Token::Push(Value::Integer(n)), _) => (0, Some(n)),
            (Token::Apply(operator), &[.., a, b]) => (2, operator.exact(a, b)),
            _ => (0, None),
        };
        guard!(result.is_some(), general(input, widen(stack), token));
        stack.truncate(stack.len() - operands);
        stack.extend(result);
    }
    only(&stack).map(Value::Integer)
}

#[dunlin::coroutine]
async fn general(input: &mut Input, mut stack: Vec<Value>, mut token: Token) -> Outcome {
    input.fallbacks += 1;
    loop {
        let value = match token {
            Token::Push(value) => value,
            Token::Apply(operator) => {
                let operands = stack.pop().zip(stack.pop());
                let (b, a) = operands.ok_or("an operator needs two values")?;
                operator.apply(a, b)?
            }
        };
        stack.push(value);
        if let Some(narrowed) = narrow(&stack) {
            side_exit!(integers(input, narrowed));
        }
        match input.tokens.recv().await {
            Some(next) => token = next,
            None => return only(&stack),
        }
    }
}

fn widen(stack: Vec<i64>) -> Vec<Value> {
    stack.into_iter().map(Value::Integer).collect()
}

fn narrow(stack: &[Value]) -> Option<Vec<i64>> {
    let integer = |value: &Value| match *value {
        Value::Integer(n) => Some(n),
        Value::Real(_) => None,
    };
    stack.iter().map(integer).collect()
}

fn only<T: Copy>(stack: &[T]) -> Result<T, String> {
    match *stack {
        [value] => Ok(value),
        _ => Err(format!("{} values are left, not one", stack.len())),
    }
}

impl Operator {
    /// The result, if it is an integer that fits.
    fn exact(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b).filter(|_| a % b == 0),
        }
    }

    fn apply(self, a: Value, b: Value) -> Outcome {
        if let (Value::Integer(a), Value::Integer(b)) = (a, b)
            && let Some(exact) = self.exact(a, b)
        {
            return Ok(Value::Integer(exact));
        }
        let (a, b) = (a.real(), b.real());
        Value::from_real(match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
        })
    }
}

impl Value {
    fn real(self) -> f64 {
        match self {
            Self::Integer(n) => n as f64,
            Self::Real(x) => x,
        }
    }

    /// A whole number becomes an integer again, as long as `f64` holds it exactly.
    fn from_real(x: f64) -> Outcome {
        if !x.is_finite() {
            Err("the result is not a finite number".to_owned())
        } else if x.fract() == 0.0 && x.abs() < 2f64.powi(53) {
            Ok(Self::Integer(x as i64))
        } else {
            Ok(Self::Real(x))
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(n) => write!(f, "{n}"),
            Self::Real(x) => write!(f, "{x:?}"),
        }
    }
}

fn token(word: &str) -> Result<Token, String> {
    Ok(match word {
        "+" => Token::Apply(Operator::Add),
        "-" => Token::Apply(Operator::Subtract),
        "*" => Token::Apply(Operator::Multiply),
        "/" => Token::Apply(Operator::Divide),
        _ => Token::Push(match (word.parse(), word.parse()) {
            (Ok(integer), _) => Value::Integer(integer),
            (_, Ok(real)) => Value::from_real(real)?,
            _ => return Err(format!("`{word}` is no number and no operator")),
        }),
    })
}

/// Streams the program from another task. Returns its value and the number of fallbacks.
async fn evaluate(program: String) -> Result<(Value, usize), String> {
    let (sender, tokens) = mpsc::channel(256);
    let lexer = dunlin::spawn(async move {
        for word in program.split_whitespace() {
            if sender.send(token(word)?).await.is_err() {
                break;
            }
        }
        Ok::<(), String>(())
    });
    let mut input = Input {
        tokens,
        fallbacks: 0,
    };
    let value = integers(&mut input, Vec::new()).await;
    input.tokens.close();
    lexer.await.expect("the lexer does not panic")?;
    Ok((value?, input.fallbacks))
}

#[dunlin::main]
async fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let programs = match words.is_empty() {
        false => vec![words.join(" ")],
        true => vec![
            "6 7 *".to_owned(),
            "7 2 / 4 * 1 +".to_owned(),
            "9223372036854775807 2 *".to_owned(),
            format!("0{}", " 0.5 + 0.5 +".repeat(100_000)),
        ],
    };
    for program in programs {
        let more = if program.len() > 40 { "..." } else { "" };
        print!("{program:.40}{more} ");
        match evaluate(program).await {
            Ok((value, fallbacks)) => println!("= {value} (fallbacks: {fallbacks})"),
            Err(error) => {
                println!("fails: {error}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use super::Value::{Integer, Real};
    use super::evaluate;

    #[dunlin::test]
    async fn the_fast_path_is_left_only_when_it_must_be() {
        for (program, expected) in [
            ("6 7 * 2 /", (Integer(21), 0)),
            ("7 2 / 4 * 1 + 2 /", (Real(7.5), 2)),
            ("1 9223372036854775807 2 * -", (Real(-(2f64.powi(64))), 1)),
        ] {
            assert_eq!(evaluate(program.into()).await, Ok(expected), "{program}");
        }
    }

    #[dunlin::test]
    async fn a_faulty_program_is_an_error() {
        for (program, expected) in [
            ("1 +", "two values"),
            ("1 0 /", "finite"),
            ("1 2.5", "2 values"),
            ("1 x", "`x`"),
        ] {
            let error = evaluate(program.into()).await.unwrap_err();
            assert!(error.contains(expected), "{program}: {error}");
        }
    }
}
