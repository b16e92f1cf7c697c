//! Adapts a page of dunlin's manual to rustdoc, which knows no Markdown files and copies no images.

use std::path::Path;
use std::{env, fs, io};

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::LitStr;

/// `path` is a string literal that names the page from the root of the calling package.
pub(crate) fn expand(path: TokenStream) -> syn::Result<TokenStream> {
    let path: LitStr = syn::parse2(path)?;
    let file = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join(path.value());
    read(&file)
        .and_then(|page| String::from_utf8(page).map_err(io::Error::other))
        .and_then(|page| adapt(&page, |figure| read(&file.with_file_name(figure))))
        .map(|page| page.to_token_stream())
        .map_err(|error| syn::Error::new(path.span(), error))
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    fs::read(file)
        .map_err(|error| io::Error::other(format!("cannot read {}: {error}", file.display())))
}

/// Points links to pages at their modules, and embeds figures. All else stays as it is.
fn adapt(page: &str, read_figure: impl Fn(&str) -> io::Result<Vec<u8>>) -> io::Result<String> {
    let mut pieces = page.split_inclusive("](");
    let mut adapted = String::from_iter(pieces.next());
    for piece in pieces {
        let (file, rest) = piece.split_at(piece.find(['#', ')']).unwrap_or(0));
        let is_local = file
            .chars()
            .all(|it| it.is_alphanumeric() || "-_./".contains(it));
        match file.rsplit_once('.').filter(|_| is_local) {
            Some((name, "md")) => {
                adapted += "crate::manual::";
                adapted += &name.replace('-', "_");
            }
            Some((_, kind @ ("svg" | "png"))) => {
                adapted += if kind == "svg" {
                    "data:image/svg+xml,"
                } else {
                    "data:image/png,"
                };
                adapted.extend(read_figure(file)?.iter().map(|byte| format!("%{byte:02X}")));
            }
            _ => adapted += file,
        }
        adapted += rest;
    }
    Ok(adapted)
}

#[cfg(test)]
mod tests {
    fn adapt(page: &str) -> String {
        super::adapt(page, |name| Ok(format!("<{}", name.len()).into())).unwrap()
    }

    #[test]
    fn pages_become_modules_and_keep_their_anchors() {
        assert_eq!(
            adapt("[a](fork-join.md), [b](limits.md#bounds)."),
            "[a](crate::manual::fork_join), [b](crate::manual::limits#bounds)."
        );
    }

    #[test]
    fn figures_are_embedded() {
        assert_eq!(adapt("![a](b.svg)"), "![a](data:image/svg+xml,%3C%35)");
        assert_eq!(adapt("![a](b.png)"), "![a](data:image/png,%3C%35)");
    }

    #[test]
    fn other_links_and_code_stay() {
        let page = "[a](#here) [b](https://example.org/c.md) calls[0](&page.md) calls[1](";
        assert_eq!(adapt(page), page);
    }
}
