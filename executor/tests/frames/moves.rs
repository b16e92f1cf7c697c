//! Frames that move between workers. `scripts/migration` also runs this file under fat LTO.
#![cfg(all(target_os = "linux", not(dunlin_loom)))]

use dunlin::task::migrate_to;

#[dunlin::test(worker_threads = 2)]
async fn each_read_of_an_address_belongs_to_the_thread_that_the_kernel_names() {
    check_reads_across_moves().await;
}

/// It needs two workers.
pub(crate) async fn check_reads_across_moves() {
    fn gettid() -> i64 {
        // SAFETY: the call takes no arguments and cannot fail.
        unsafe { libc::syscall(libc::SYS_gettid) }
    }
    dunlin::thread_local!(static OWNER: i64 = gettid());

    #[dunlin::coroutine]
    async fn churn(n: usize) -> usize {
        if n == 0 { 0 } else { 1 + churn(n - 1).await }
    }
    #[dunlin::coroutine]
    async fn travel(rounds: usize) -> usize {
        let owner = dunlin::tls::address!(OWNER);
        let mut moves = 0;
        for round in 0..rounds {
            let before = *owner;
            assert_eq!(before, gettid());
            let made_here = churn(3);
            migrate_to(round % 2).await;
            assert_eq!(*owner, gettid());
            assert_eq!(made_here.await, 3);
            moves += usize::from(*owner != before);
        }
        moves
    }
    for task in [(); 8].map(|()| dunlin::spawn(travel(1000))) {
        assert!(task.await.unwrap() > 0);
    }
}
