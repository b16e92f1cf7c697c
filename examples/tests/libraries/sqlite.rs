//! sqlx with SQLite. Its pool takes connections back in tasks from `tokio::spawn`.

use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use dunlin::task::JoinSet;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{SqliteExecutor, SqlitePool, query, query_scalar};
use tokio::sync::oneshot;

use crate::fixture::{Server, fetch, run_under_both_settings};
use crate::support::DEADLINE;

/// Runs `test` on a new database with an empty table `visits`, and then closes that.
fn with_database<F: Future<Output = ()> + Send + 'static>(
    connections: u32,
    test: fn(SqlitePool) -> F,
) {
    run_under_both_settings(|| async move {
        let folder = tempfile::tempdir().unwrap();
        let file = SqliteConnectOptions::new()
            .filename(folder.path().join("test.db"))
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Off)
            .busy_timeout(DEADLINE);
        let options = SqlitePoolOptions::new().max_connections(connections);
        let pool = options.connect_with(file).await.unwrap();
        let create = query("create table visits (id integer primary key)");
        create.execute(&pool).await.unwrap();
        test(pool.clone()).await;
        pool.close().await;
    });
}

async fn visit(database: impl SqliteExecutor<'_>) -> i64 {
    let inserted = query("insert into visits default values").execute(database);
    inserted.await.unwrap().last_insert_rowid()
}

async fn count(database: &SqlitePool) -> i64 {
    let count = query_scalar("select count(*) from visits").fetch_one(database);
    count.await.unwrap()
}

#[test]
fn many_handlers_share_a_few_connections() {
    with_database(3, |pool| async move {
        let handler = async |State(pool): State<SqlitePool>| visit(&pool).await.to_string();
        let app = axum::Router::new().route("/", get(handler));
        let mut requests = JoinSet::new();
        for server in Server::BOTH {
            let address = server.spawn(app.clone().with_state(pool.clone())).await;
            for _ in 0..16 {
                requests.spawn(async move { fetch(address, "/").await.parse().unwrap() });
            }
        }
        let mut ids: Vec<i64> = requests.join_all().await;
        ids.sort();
        assert_eq!(ids, Vec::from_iter(1..=32));
        assert_eq!(count(&pool).await, 32);
    });
}

#[test]
fn a_transaction_commits_after_moving_between_workers() {
    with_database(1, |pool| async move {
        let mut transaction = pool.begin().await.unwrap();
        for worker in 0..2 {
            dunlin::task::migrate_to(worker).await;
            visit(&mut *transaction).await;
        }
        transaction.commit().await.unwrap();
        assert_eq!(count(&pool).await, 2);
    });
}

#[test]
fn an_aborted_task_rolls_back_and_returns_its_connection() {
    with_database(1, |pool| async move {
        let (inserted, has_inserted) = oneshot::channel();
        let mut transaction = pool.begin().await.unwrap();
        let task = dunlin::spawn(async move {
            inserted.send(visit(&mut *transaction).await).unwrap();
            std::future::pending::<()>().await;
        });
        assert_eq!(has_inserted.await, Ok(1));
        let starved = tokio::time::timeout(Duration::from_millis(10), pool.acquire());
        assert!(starved.await.is_err());

        task.abort();
        assert_eq!(count(&pool).await, 0);
    });
}
