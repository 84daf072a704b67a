//! Variables, seeds and secrets go when no record needs them, and no sooner.

use std::sync::mpsc;

use caisson_catalog::secrets;
use caisson_model::{Code, Error, Owner, SandboxId, VariablesId};

use crate::place::{Place, count, env, fill, sandbox_row, secret};

const DELETE: &str = "UPDATE sandboxes SET deleted_ms = 1, variables = NULL WHERE id = 'sbx_a'";

fn ids() -> (SandboxId, Option<VariablesId>) {
    ("sbx_a".to_owned().into(), Some("env_a".to_owned().into()))
}

#[tokio::test]
async fn a_sandboxs_variables_and_seeds_go_after_its_delete() {
    for place in [Place::folder(), Place::fleet()] {
        let (catalog, (sandbox, variables)) = (place.open("a").unwrap(), ids());
        let left = || ["variables", "seeds"].map(|table| count(&catalog.secrets, table));
        fill(&catalog);
        let seed = catalog.token_seed(&sandbox, "other").await.unwrap();
        catalog.wipe_after(Some(&sandbox), &variables).await.unwrap();
        assert_eq!(catalog.token_seed(&sandbox, "other").await.unwrap(), seed);
        assert_eq!(left(), [1, 2]);

        catalog.records.write(|db| db.batch(DELETE)).await.unwrap();
        catalog.wipe_after(Some(&sandbox), &variables).await.unwrap();
        assert_eq!(catalog.token_seed(&sandbox, "other").await.unwrap_err().code(), Code::NotFound);
        assert_eq!(left(), [0, 0]);
    }
}

#[tokio::test]
async fn a_wipe_waits_for_a_record_that_is_about_to_name_the_variables() {
    let place = Place::fleet();
    let (catalog, (_, variables)) = (place.open("a").unwrap(), ids());
    fill(&catalog);
    catalog.records.write(|db| db.batch(DELETE)).await.unwrap();
    let ((stored, is_stored), (go, may_end)) = (mpsc::channel(), mpsc::channel());
    let this = catalog.clone();
    let adding = catalog.records.write(move |db| {
        db.batch(&sandbox_row("b").replace("env_b", "env_a"))?;
        this.store_variables(db, &ids().1, &env())?;
        stored.send(()).unwrap();
        may_end.recv().map_err(Error::internal)
    });
    is_stored.recv().unwrap();
    let end_once_the_wipe_waits = async {
        let is_waiting = || count(&catalog.records, "pg_locks WHERE NOT granted") > 0;
        while !is_waiting() && count(&catalog.secrets, "variables") > 0 {
            tokio::task::yield_now().await;
        }
        go.send(()).unwrap();
    };
    tokio::join!(catalog.wipe_leftovers(), end_once_the_wipe_waits).0.unwrap();
    adding.await.unwrap();
    assert_eq!(catalog.variables("sbx_b", &variables).await.unwrap(), env());
}

#[tokio::test]
async fn leftovers_are_found_among_100_000_rows() {
    let numbers = "WITH RECURSIVE numbers (n) AS
                   (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000)";
    for place in [Place::folder(), Place::fleet()] {
        let catalog = place.open("").unwrap();
        let records = format!(
            "{numbers} INSERT INTO sandboxes (seq, id, owner, runtime, variables, record)
             SELECT n, 'sbx_' || n, 'o', '', 'env_' || n, '' FROM numbers WHERE n % 5000 <> 0;
             INSERT INTO keys (id, digest, record, seq) VALUES ('key_live', '', '', 1)"
        );
        let rows = format!(
            "{numbers} INSERT INTO variables SELECT 'env_' || n, '' FROM numbers;
             INSERT INTO seeds VALUES ('sbx_1', 'k', ''), ('sbx_5000', 'k', '')"
        );
        catalog.records.blocking().write(|db| db.batch(&records)).unwrap();
        catalog.secrets.blocking().write(|db| db.batch(&rows)).unwrap();
        for owner in ["", "operator", "key_live", "key_revoked"].map(String::from).map(Owner::from)
        {
            let put =
                |db: &caisson_sql::Sql| secrets::put(db, &catalog.keyring, &owner, &secret("s"));
            catalog.secrets.blocking().write(put).unwrap();
        }
        catalog.wipe_leftovers().await.unwrap();
        let tables = ["variables", "seeds", "secrets", "secrets WHERE owner = 'key_revoked'"];
        assert_eq!(tables.map(|rows| count(&catalog.secrets, rows)), [99_980, 1, 3, 0]);
    }
}
