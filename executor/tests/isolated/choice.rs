//! Asking for the fast switch or for OS threads, and learning which it is.

use std::io::ErrorKind;

use dunlin::green::{self, Builder, Isolation};

use crate::support::in_children;
use crate::{finish, runtime};

/// What asking for the switch gives here.
fn best() -> Isolation {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
    // SAFETY: `getauxval` has no preconditions.
    let has_switch = unsafe { libc::getauxval(libc::AT_HWCAP2) } & 2 != 0;
    #[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
    let has_switch = cfg!(all(
        target_os = "linux",
        target_env = "gnu",
        target_arch = "aarch64"
    ));
    match has_switch && !cfg!(target_feature = "crt-static") {
        true => Isolation::Switch,
        false => Isolation::OsThread,
    }
}

#[test]
fn the_environment_sets_the_default() {
    let cases = [
        ("", Some(best())),
        (" Switch ", Some(best())),
        ("OS-Thread\n", Some(Isolation::OsThread)),
        ("fast", None),
    ];
    let children = in_children(&cases, |&(value, expected)| {
        // SAFETY: the child runs this test alone, and has started no thread that reads the environment.
        unsafe { std::env::set_var("DUNLIN_ISOLATION", value) };
        let runtime = runtime(1);
        let _entered = runtime.enter();
        match (Builder::new().spawn_isolated(green::isolation), expected) {
            (Ok(asker), Some(expected)) => {
                assert_eq!(finish(&runtime, asker).unwrap(), expected);
                assert_eq!(green::isolation(), expected);
            }
            (Err(error), None) => {
                assert_eq!(error.kind(), ErrorKind::InvalidInput);
                let message =
                    "`DUNLIN_ISOLATION` must be `switch` or `os-thread`, but it is \"fast\"";
                assert_eq!(error.to_string(), message);
            }
            other => panic!("{other:?}"),
        }
    });
    assert!(children.iter().all(|it| it.returned()), "{children:?}");
}

#[test]
fn children_are_run_as_their_parent_is_unless_told_otherwise() {
    let runtime = runtime(2);
    let _entered = runtime.enter();
    let family = || {
        green::scope(|scope| {
            let other = Builder::new().isolation(Isolation::Switch);
            let other = other.spawn_scoped(scope, green::isolation).unwrap();
            [scope.spawn(green::isolation), other].map(|child| child.join().unwrap())
        })
    };
    let parent = Builder::new().isolation(Isolation::OsThread);
    let ways = finish(&runtime, parent.spawn_isolated(family).unwrap());
    assert_eq!(ways.unwrap(), [Isolation::OsThread, best()]);
}
