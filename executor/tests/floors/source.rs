//! What a file names. It reads tokens and not a syntax tree, so that it sees inside macros.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

#[derive(Default)]
pub(crate) struct Source {
    /// The item of the crate's root that each path in the code goes through. It is `*` for a glob
    /// of the root, or for another name for it.
    pub(crate) used: Vec<String>,
    /// The same for the links in its documentation.
    pub(crate) linked: Vec<String>,
    /// The features that its `cfg`s ask about.
    pub(crate) features: Vec<String>,
    /// The macros that it puts in the crate's root.
    pub(crate) exported_macros: Vec<String>,
    in_doc_example: bool,
}

/// Tokens, reduced to what paths are made of.
enum Token {
    /// A name, a literal, `::` or another sign.
    Text(String),
    Group(Delimiter, Vec<Token>),
}

fn tokens(stream: TokenStream) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut trees = stream.into_iter();
    while let Some(tree) = trees.next() {
        let is_colon =
            |tree: &TokenTree| matches!(tree, TokenTree::Punct(it) if it.as_char() == ':');
        tokens.push(match &tree {
            TokenTree::Group(group) => {
                Token::Group(group.delimiter(), self::tokens(group.stream()))
            }
            TokenTree::Punct(sign)
                if is_colon(&tree)
                    && sign.spacing() == proc_macro2::Spacing::Joint
                    && trees.clone().next().as_ref().is_some_and(is_colon) =>
            {
                trees.next();
                Token::Text("::".into())
            }
            _ => Token::Text(tree.to_string().trim_start_matches("r#").into()),
        });
    }
    tokens
}

/// The text of the token at `index`, or nothing for a group or past either end.
fn text(tokens: &[Token], index: usize) -> &str {
    match tokens.get(index) {
        Some(Token::Text(text)) => text,
        _ => "",
    }
}

impl Source {
    /// `depth` is how many `super`s lead from the file to the crate's root.
    pub(crate) fn read(code: &str, depth: usize) -> Self {
        let mut source = Self::default();
        source.scan(&tokens(code.parse().unwrap()), depth);
        source
    }

    fn scan(&mut self, tokens: &[Token], depth: usize) {
        let mut is_exported = false;
        for (at, token) in tokens.iter().enumerate() {
            let before = |distance| text(tokens, at.wrapping_sub(distance));
            let after = |distance| text(tokens, at + distance);
            match token {
                Token::Group(Delimiter::Brace, inner) if before(2) == "mod" => {
                    self.scan(inner, depth + 1);
                }
                // The rest of a path, which has been followed from its start.
                Token::Group(Delimiter::Brace, _) if before(1) == "::" && before(2) != "use" => {}
                Token::Group(_, inner) => {
                    is_exported |= text(inner, 0) == "macro_export";
                    self.scan(inner, depth);
                }
                Token::Text(word) => match word.as_str() {
                    // The crate also knows itself as `dunlin`.
                    "crate" | "dunlin" => self.follow(&tokens[at + 1..], 0),
                    "self" | "super" if before(1) != "::" => self.step(&tokens[at..], depth),
                    "doc" if after(1) == "=" => self.scan_doc(after(2), depth),
                    "feature" if after(1) == "=" => {
                        self.features.push(after(2).trim_matches('"').into());
                    }
                    "macro_rules" if std::mem::take(&mut is_exported) => {
                        self.exported_macros.push(after(2).into());
                    }
                    _ => {}
                },
            }
        }
    }

    /// Takes the next segment of a path that has reached a module `depth` below the root.
    fn step(&mut self, path: &[Token], depth: usize) {
        match path {
            [Token::Group(Delimiter::Brace, group), ..] => group
                .split(|token| matches!(token, Token::Text(sign) if sign == ","))
                .for_each(|branch| self.step(branch, depth)),
            [Token::Text(segment), rest @ ..] => match segment.as_str() {
                "self" => self.follow(rest, depth),
                "super" => self.follow(rest, depth.saturating_sub(1)),
                item if depth == 0 => self.used.push(item.into()),
                _ => {}
            },
            _ => {}
        }
    }

    /// Goes on with what comes after a segment.
    fn follow(&mut self, rest: &[Token], depth: usize) {
        match text(rest, 0) {
            "::" => self.step(&rest[1..], depth),
            "as" if depth == 0 => self.used.push("*".into()),
            _ => {}
        }
    }

    /// Reads the links in a line of documentation. Examples use the public API, and are exempt.
    fn scan_doc(&mut self, literal: &str, depth: usize) {
        if literal.trim_start_matches(['"', ' ']).starts_with("```") {
            self.in_doc_example ^= true;
        } else if !self.in_doc_example {
            let words = literal.split(|it: char| !(it.is_alphanumeric() || "_:".contains(it)));
            for path in words.filter(|it| it.starts_with("crate::") || it.starts_with("super::")) {
                self.linked.extend(Self::read(path, depth).used);
            }
        }
    }
}

/// The modules that the crate's root declares in files of their own, and the names that it imports,
/// each with the module that it comes from.
pub(crate) fn root_names(lib: &str) -> Vec<(String, String)> {
    fn leaves(tree: &[Token], names: &mut Vec<String>) {
        for (at, token) in tree.iter().enumerate() {
            match token {
                Token::Group(_, inner) => leaves(inner, names),
                Token::Text(name) if at + 1 == tree.len() || text(tree, at + 1) == "," => {
                    names.push(name.clone());
                }
                Token::Text(_) => {}
            }
        }
    }

    let tokens = tokens(lib.parse().unwrap());
    let mut found = Vec::new();
    for item in tokens.split(|token| matches!(token, Token::Text(sign) if sign == ";")) {
        let Some(at) = (0..item.len()).rfind(|&at| matches!(text(item, at), "mod" | "use")) else {
            continue;
        };
        let tree = match text(item, at + 1) {
            "crate" | "self" => &item[at + 3..],
            _ => &item[at + 1..],
        };
        if text(item, at) == "use" || tree.len() == 1 {
            let mut names = Vec::new();
            leaves(tree, &mut names);
            found.extend(names.into_iter().map(|name| (name, text(tree, 0).into())));
        }
    }
    found
}
