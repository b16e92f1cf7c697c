# Sourced by other scripts, at the root of the checkout. It packages both crates, and unpacks them as
# $scratch/NAME-$version. That folder is removed on exit.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The callers build what is unpacked.
cargo package --locked --quiet --allow-dirty --no-verify --target-dir "$scratch/target" -p dunlin-macros -p dunlin
version=$(cargo pkgid -p dunlin | sed 's/.*[@#]//')
for crate in dunlin dunlin-macros; do
    # With the archive's fixed dates, cargo would take an earlier run's build to be fresh.
    tar -xzmf "$scratch/target/package/$crate-$version.crate" -C "$scratch"
done
