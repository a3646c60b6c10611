//! What people paste as a database's URL.

use super::command_line::refusal;
use super::servers::PASSWORD;
use super::*;

pub fn every_parameter_is_applied_or_refused<D: Db>(server: &Server, cluster: &Cluster) {
    let stage = Stage::<D>::new("urls", server, cluster);
    block_on(stage.database.create_tables()).unwrap();
    stage.sql(&stage.insertion("k", "unsent"));
    let with = |parameters: &str| format!("{}?{parameters}", stage.url);

    let (taken, refused): (&[&str], &[(&str, &str)]) = match D::DIALECT {
        Dialect::Postgres => (
            &[
                "sslmode=disable&connect_timeout=10&application_name=relay",
                "ssl=false&connectTimeout=10&prepareThreshold=0&ApplicationName=relay",
                "pgbouncer=true&client_encoding=UTF8&schema=public",
            ],
            &[
                ("currentschema=pay", "currentSchema"),
                ("currentSchema=", "currentSchema"),
                ("currentSchema=a&search_path=b", "search_path"),
                ("target_session_attrs=read-write", "target_session_attrs"),
                ("prepareThreshold=5", "prepareThreshold"),
                ("connect_timeout=soon", "connect_timeout"),
                ("options[a=b", "options[a"),
                ("ssl=true", "does not support TLS"),
                ("sslrootcert=ca.pem", "does not support TLS"),
                ("sslmode=disable&sslrootcert=ca.pem", "sslrootcert"),
                ("sslcert=client.pem", "sslkey"),
            ],
        ),
        Dialect::MySql => (
            &[
                "useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC&connectTimeout=9000",
                "useUnicode=true&characterEncoding=UTF-8&autoReconnect=true&sslMode=DISABLED",
                "charset=utf8mb4&collation=utf8mb4_bin&timezone=%2B08:00&tls=preferred",
            ],
            &[
                ("currentSchema=pay", "currentSchema"),
                ("charset=latin1", "utf8mb4"),
                ("serverTimezone=Asia/Shanghai", "serverTimezone"),
                ("allowPublicKeyRetrieval=false", "allowPublicKeyRetrieval"),
                ("useSSL=true", "does not support TLS"),
                ("requireSSL=true", "does not support TLS"),
                ("sslMode=VERIFY_IDENTITY", "does not support TLS"),
                ("ssl-ca=ca.pem", "does not support TLS"),
                ("useSSL=false&sslMode=REQUIRED", "sslMode"),
                ("useSSL=maybe", "useSSL"),
            ],
        ),
        _ => (&["mode=ro&cache=private"], &[("mode=ro&mode=rw", "mode"), ("mode=new", "mode")]),
    };
    for (parameters, cause) in refused.iter().chain(&[("colour=red", "colour")]) {
        eprintln!("?{parameters}");
        let reason = refusal(cluster, &with(parameters));
        assert!(reason.contains(cause), "{reason}");
    }
    for parameters in taken {
        assert_eq!(unsent(cluster, &with(parameters)), 1, "{parameters}");
    }

    if D::DIALECT == Dialect::Sqlite {
        assert_eq!(unsent(cluster, &format!("jdbc:{}", stage.url)), 1);
        let url = format!("{}?mode=rw", server.url("mistyped"));
        assert!(!cluster.cli(&["outbox", "init", "--database", &url]).status.success());
        return;
    }
    let anonymous = stage.url.replace(&format!("app:{PASSWORD}@"), "");
    let jdbc = format!("jdbc:{}", anonymous.replace("postgres:", "postgresql:"));
    assert_eq!(unsent(cluster, &format!("{jdbc}?user=app&password={PASSWORD}")), 1);
    // The end of a password is no parameter, and `refusal` checks that it is not shown.
    assert!(refusal(cluster, &format!("{jdbc}?password=a&{PASSWORD}=b")).contains("%26"));
    assert!(refusal(cluster, &with(&format!("password=a#{PASSWORD}"))).contains("%23"));
    if D::DIALECT == Dialect::Postgres {
        the_schema_is_the_one_that_is_named(&stage, cluster);
    }
}

fn the_schema_is_the_one_that_is_named<D: Db>(stage: &Stage<D>, cluster: &Cluster) {
    let with = |parameters: &str| format!("{}?{parameters}", stage.url);
    stage.sql(r#"CREATE SCHEMA pay; CREATE SCHEMA "It's \ ?""#);
    cluster.cli(&["outbox", "init", "--database", &with("currentSchema=pay")]).success();
    for body in ["first", "second"] {
        stage.sql(&stage.insertion("k", body).replace("gimbal_outbox", "pay.gimbal_outbox"));
    }
    for parameters in [
        "currentSchema=pay",
        "currentSchema=absent,PAY,public",
        "search_path=pay",
        "schema=pay",
        "options=-c%20search_path%3Dabsent,%5C%20pay",
        "options=--search-path%3Dpay",
        "options[search_path]=pay",
    ] {
        assert_eq!(unsent(cluster, &with(parameters)), 2, "{parameters}");
    }
    cluster.cli(&["outbox", "init", "--database", &with("schema=It's%20%5C%20%3F")]).success();
    assert_eq!(stage.sql(r#"SELECT COUNT(*) FROM "It's \ ?".gimbal_outbox"#), [0]);
    let absent = cluster.cli(&["outbox", "init", "--database", &with("schema=absent")]);
    assert!(absent.stderr.contains("CREATE SCHEMA"), "{absent:?}");
    let printed = cluster.cli(&["outbox", "init", "--print", "--database", &with("schema=pay")]);
    assert!(!printed.status.success() && printed.stderr.contains("schema"), "{printed:?}");

    let _relay = block_on(async {
        let database = Database::open(&with("currentSchema=pay")).unwrap();
        gimbal_outbox::Relay::builder(database).start(stage.client.clone())
    });
    assert_eq!(stage.bodies(2), ["first", "second"]);
    stage.wait_for_backlog(1, 0, 0);
}

fn unsent(cluster: &Cluster, url: &str) -> u64 {
    let status = cluster.cli(&["outbox", "status", "--json", "--database", url]).success();
    serde_json::from_str::<serde_json::Value>(&status).unwrap()["unsent"].as_u64().unwrap()
}
