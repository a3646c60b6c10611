//! The cluster of `deploy/` in a real Docker engine, under the Java client and the classic ones.

mod application;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use gimbal_chaos_tests::{BROKERS, Compose, GroupStatus, wait_for};

use self::application::Application;
use crate::TOPIC;
use crate::classic::Program;
use crate::classic::remote::Remote;
use crate::classic::traffic::Traffic;
use crate::driver::Driver;
use crate::language::{Language, skip};
use crate::raw::{self, Raw};

#[test]
fn java_rides_through_kill_pause_and_disconnect() {
    with_docker(|_| {
        let compose = Compose::start(&[]);
        let driver = on_host(&compose);
        let application = Application::start("host", &driver, Compose::HOST_ADDRESS);
        let classic =
            [Program::Java4, Program::Go].map(|program| classic_on_host(&compose, program));
        application.run_during(|| {
            let fail_over = |fault: &dyn Fn(&str)| {
                let master = fail_over(&compose, &[&application], fault);
                classic.iter().flatten().for_each(Traffic::wait_for_flow);
                master
            };
            let master = fail_over(&|master| compose.kill(&[master]));
            compose.start_nodes(&[&master]);
            let master = fail_over(&|master| compose.pause(&[master]));
            compose.resume(&[&master]);
            let master = fail_over(&|master| compose.disconnect(master));
            compose.connect(&master);
            compose.wait_for_full_sync_set();
            application.wait_for_traffic();
        });
        classic.iter().flatten().for_each(Traffic::finish);
        assert_stored_once_and_in_order(&compose, &[&application]);
    });
}

#[test]
#[ignore = "long: scripts/soak runs it"]
fn java_is_never_handed_an_unreachable_address() {
    with_docker(|_| {
        let compose = Compose::start(&[]);
        assert_is_closed_and_unprivileged(&compose);
        Program::Java4.run(|java| {
            let remote = classic_in_container(&compose, java);
            remote.order("send inside m");
            remote.order("consume inside inside inside concurrent");
            assert_eq!(remote.wait_for_bodies("inside", 1), ["m"]);
        });
        let (outside, inside) = (on_host(&compose), in_container(&compose));
        let host = Application::start("host", &outside, Compose::HOST_ADDRESS);
        let container = Application::start("container", &inside, Compose::CONTAINER_ADDRESS);
        let both = [&host, &container];
        let steps = || {
            let old_ips = BROKERS.map(|broker| compose.ip(broker));
            let moved = fail_over(&compose, &both, &|master| compose.kill(&[master]));
            compose.recreate(&moved);
            assert!(!old_ips.contains(&compose.ip(&moved)), "{moved} has no new IP");

            // The other brokers find it there,
            compose.wait_for_full_sync_set();
            compose.cli(&["handover", "--to", &moved]).success();
            both.iter().for_each(|application| application.wait_for_traffic());
            // and so does the proxy, which gives a new client the broker that has the fewest.
            wait_for("a client of the moved broker", || {
                let newcomer = outside.producer(Compose::HOST_ADDRESS, TOPIC);
                let clients = compose.clients_of(&moved);
                newcomer.close();
                if clients.is_empty() { Err("it has none".to_owned()) } else { Ok(()) }
            });
        };
        host.run_during(|| container.run_during(steps));

        // Only the volumes outlive this. The network does too while a container is on it.
        compose.assert_no_crash();
        compose.compose(&["down"]);
        compose.up();
        assert_stored_once_and_in_order(&compose, &both);
    });
}

/// Each broker is killed as the master, so every client loses its connection.
#[test]
#[ignore = "a benchmark: see docs/classic.md"]
fn classic_pauses_behind_the_proxy() {
    with_docker(|_| {
        let compose = Compose::start(&[]);
        let mut all = Vec::from_iter(
            [Program::Java4, Program::Java5, Program::Go]
                .map(|it| classic_on_host(&compose, it))
                .into_iter()
                .flatten(),
        );
        all.push(start_traffic(
            &compose,
            classic_in_container(&compose, Program::Java4),
            "Java4-inside",
        ));
        for broker in BROKERS.repeat(2) {
            if compose.wait_for_full_sync_set().master.as_deref() != Some(broker) {
                compose.cli(&["handover", "--to", broker]).success();
            }
            all.iter().for_each(Traffic::wait_for_flow);
            let since = Instant::now();
            compose.kill(&[broker]);
            all.iter().for_each(Traffic::wait_for_flow);
            all.iter().for_each(|it| println!("{}: {:.2?}", it.name, it.pauses(since)));
            compose.start_nodes(&[broker]);
        }
        all.iter().for_each(Traffic::finish);
    });
}

/// `None` if its toolchain is missing.
fn classic_on_host(compose: &Compose, program: Program) -> Option<Traffic> {
    let mut traffic = None;
    program.run(|program| {
        let remote = Remote::start_through(program, Compose::CLASSIC_HOST_ADDRESS, |command, _| {
            compose.on_host(&with_classic_key(compose, command))
        });
        traffic = Some(start_traffic(compose, remote, &format!("{program:?}")));
    });
    traffic
}

fn classic_in_container(compose: &Compose, java: Program) -> Remote {
    Remote::start_through(java, Compose::CLASSIC_CONTAINER_ADDRESS, |java, home| {
        java_in_container(compose, &with_classic_key(compose, java), home)
    })
}

fn start_traffic(compose: &Compose, remote: Remote, name: &str) -> Traffic {
    let create = |topic: &str| drop(compose.cli(&["topic", "create", topic]).success());
    let traffic = Traffic::start(remote, name, create);
    traffic.wait_for_flow();
    traffic
}

fn with_classic_key(compose: &Compose, mut command: Command) -> Command {
    command.env("ACCESS_KEY", "app").env("SECRET", compose.secret("app"));
    command
}

fn with_docker(scenario: fn(Language)) {
    match Compose::requirements() {
        Ok(()) => Language::Java.run(scenario),
        Err(needed) => skip(needed),
    }
}

/// Strikes a master that has clients, and returns its name once traffic flows without it.
fn fail_over(compose: &Compose, applications: &[&Application], fault: &dyn Fn(&str)) -> String {
    let wait_for_traffic = || applications.iter().for_each(|it| it.wait_for_traffic());
    compose.wait_for_full_sync_set();
    let earlier = BROKERS.map(|broker| (broker, compose.clients_of(broker)));
    wait_for_traffic();
    let GroupStatus { master, epoch, .. } = compose.wait_for_full_sync_set();
    let master = master.unwrap();
    // Seen twice, so none is the closing connection of a question to the cluster.
    let mut slaves = Vec::from(earlier.map(|(it, seen)| (it, &seen & &compose.clients_of(it))));
    let (_, stranded) = slaves.remove(BROKERS.iter().position(|it| *it == master).unwrap());
    assert!(!stranded.is_empty(), "{master} has no client for the proxy to move");
    assert!(slaves.iter().any(|(_, clients)| !clients.is_empty()), "no slave has a client");

    fault(&master);
    compose.wait_for_group("another master", |group| {
        group.epoch > epoch && !group.in_sync.contains(&master)
    });
    wait_for_traffic();
    for (slave, clients) in slaves {
        assert!(clients.is_subset(&compose.clients_of(slave)), "clients of {slave} were dropped");
    }
    master
}

fn assert_stored_once_and_in_order(compose: &Compose, applications: &[&Application]) {
    let sent = Vec::from_iter(applications.iter().flat_map(|application| application.sent()));
    let total: usize = sent.iter().map(|(_, count)| count).sum();
    let consume = |until: &[&str]| {
        compose.cli(&[&["consume", TOPIC, "--group", "audit"], until].concat()).success()
    };
    let stored = consume(&["--count", &total.to_string(), "--idle-exit", "30s"]);
    for (key, count) in sent {
        let numbers = stored.lines().filter_map(|body| body.strip_prefix(&format!("{key} ")));
        let numbers = Vec::from_iter(numbers.map(|number| number.parse::<usize>().unwrap()));
        assert_eq!(numbers, Vec::from_iter(0..count), "the messages of {key}");
    }
    assert_eq!(consume(&["--idle-exit", "500ms"]), "", "more was stored than was sent");
    compose.wait_for_identical_logs();
    compose.assert_no_crash();
}

fn assert_is_closed_and_unprivileged(compose: &Compose) {
    let ports = compose.docker(&["ps", "--format", "{{.Ports}}"]);
    let published = Vec::from_iter(ports.split([',', '\n']).filter(|port| port.contains("->")));
    let published = Vec::from_iter(published.into_iter().map(str::trim));
    let clients = format!("{}->8081/tcp", Compose::HOST_ADDRESS);
    assert_eq!(published, ["127.0.0.1:8080->8080/tcp", &clients, "127.0.0.1:19876->9877/tcp"]);
    let keyless = Raw::connect(&compose.address()).status("QueryRoute", raw::route(TOPIC));
    assert_eq!(keyless.code, 40100);
    let reply = compose.ask_console("GET /metrics HTTP/1.0\r\n\r\n");
    assert!(reply.starts_with("HTTP/1.0 401"), "{reply}");
    for node in ["c1", "b1"] {
        let facts = compose.inspect(node, "{{.Config.User}} {{.State.Health.Status}}");
        assert_eq!(facts, "10001:10001 healthy");
    }
}

fn on_host(compose: &Compose) -> Driver {
    signed(compose, Driver::start_through(Language::Java, |java, _| compose.on_host(&java)))
}

fn signed(compose: &Compose, driver: Driver) -> Driver {
    driver.sign_with("app", &compose.secret("app"));
    driver
}

fn in_container(compose: &Compose) -> Driver {
    let wrap = |java, home: &Path| java_in_container(compose, &java, home);
    signed(compose, Driver::start_through(Language::Java, wrap))
}

/// The container borrows this machine's Java, and asks Docker for names.
fn java_in_container(compose: &Compose, java: &Command, home: &Path) -> Command {
    let path = env::var_os("PATH").unwrap();
    let program = env::split_paths(&path).find_map(|dir| dir.join("java").canonicalize().ok());
    let program = program.unwrap();
    let jdk = program.ancestors().nth(2).unwrap().to_owned();
    let mut borrowed = vec!["/usr".into(), jdk, PathBuf::from(env!("CARGO_TARGET_TMPDIR"))];
    // Debian keeps a part of the JDK there.
    let settings = fs::read_dir("/etc").unwrap().map(|entry| entry.unwrap().path());
    borrowed.extend(settings.filter(|path| path.to_string_lossy().starts_with("/etc/java")));

    let mut docker = compose.in_container(&borrowed, home);
    let variables =
        java.get_envs().filter_map(|(name, value)| Some([name, value?].join("=".as_ref())));
    let args = java.get_args().filter(|it| !it.to_string_lossy().contains("net.hosts.file"));
    docker.arg("env").args(variables).arg(&program).args(args);
    docker
}
