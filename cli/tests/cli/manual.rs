//! The public surface: a tour uses every flag that the manual names, and sees every JSON field.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::time::Duration;

use gimbal_client::{Filter, Message};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// Of Cargo, Docker and the tools of the tests.
const FOREIGN_FLAGS: &str = "--debug-assertions --records --release-server --version \
    --build --detach --entrypoint --env --example --fuzz-dir --ignored \
    --include-ignored --locked --nocapture --only --open --path --profile --publish --release --report --rm \
    --sanitizer --seconds --seed --target --test --volume --volumes --wait --workspace --write";
/// Words in `cli.md` that are no fields: commands, shells, values that the tour does not bring about,
/// and flags that a section mentions for another command.
const VALUES: &str = "--peers --server add-controller b1 bench-0 check commit delete describe \
    elvish exhausted expired export find fish force-election g1 gimbal handover hot-keys json key-0 \
    list min-in-sync ok parked powershell purge recall redrive relay release remove-broker retry \
    rollback sh show skip standalone status update zsh";

struct Tour {
    home: TempDir,
    server: RefCell<String>,
    /// For each command: its flags where it worked, and the names and texts in what it printed.
    met: RefCell<BTreeMap<String, BTreeSet<String>>>,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tour_meets_every_flag_and_json_field_of_the_manual() {
    let tour =
        Tour { home: TempDir::new().unwrap(), server: RefCell::default(), met: RefCell::default() };
    let mut server = tour.start(
        "standalone --listen 127.0.0.1:0 --http 127.0.0.1:0 --remoting 127.0.0.1:0 --data-dir one \
         --transaction-first-check 1h --transaction-check-interval 1h --transaction-max-checks 1",
    );
    tour.server.replace(server.address("listen").into());
    tour.run(&format!("health --http {}", server.address("http")));
    messages(&tour, &server).await;
    stuck_messages(&tour, &server).await;
    rare_causes(&tour, &server).await;
    outbox(&tour);
    tour.ask("group delete spare --yes");
    tour.ask("topic delete spare --yes");
    server.process.stop(Signal::TERM);
    secured(&tour);
    lost_message(&tour);
    files_and_recovery(&tour);
    cluster(&tour);

    let pages = fs::read_dir("../docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|it| it.extension().unwrap() == "md").chain(["../README.md".into()]);
    let manual = String::from_iter(pages.map(|page| fs::read_to_string(page).unwrap()));
    let met = tour.met.into_inner();
    let mut unmet = Vec::from_iter(
        flags_in(&manual)
            .filter(|flag| !met.values().any(|it| it.contains(*flag)))
            .filter(|flag| !FOREIGN_FLAGS.split(' ').any(|it| it == *flag))
            .map(str::to_owned),
    );
    let reference = fs::read_to_string("../docs/cli.md").unwrap();
    assert!(flags_in(&manual).any(|it| it == "--retention-size"));
    assert!(names_in(&reference).any(|it| it == "lag_bytes"));
    for section in reference.split("\n#") {
        // What a section names must come from its own commands, if it has any.
        let title = section.lines().next().unwrap();
        let shown = section.lines().filter_map(|line| line.strip_prefix("gimbal "));
        let mut commands = BTreeSet::from_iter(shown.filter_map(|it| it.split(' ').next()));
        commands.extend(title.split(' ').filter(|word| met.contains_key(*word)));
        let is_met = |name: &&str| {
            VALUES.split(' ').any(|it| it == *name)
                || met.iter().any(|(command, words)| {
                    (commands.is_empty() || commands.contains(&**command)) && words.contains(*name)
                })
        };
        unmet.extend(commands.iter().filter(|it| !met.contains_key(**it)).map(|it| it.to_string()));
        let named = flags_in(section).chain(names_in(section));
        unmet.extend(named.filter(|it| !is_met(it)).map(|name| format!("{name} in {title}")));
    }
    assert_eq!(BTreeSet::from_iter(unmet), [].into(), "add these to the tour");
}

fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.filter(|it| it.strip_prefix("--").is_some_and(|it| it.starts_with(char::is_alphabetic)))
}

/// Of fields and their values.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let quoted =
        text.lines().flat_map(|line| ['`', '"'].map(|mark| line.split(mark).skip(1).step_by(2)));
    quoted.flatten().filter(|name| {
        name.starts_with(|it: char| it.is_ascii_lowercase())
            && name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_' | '-'))
    })
}

async fn messages(tour: &Tour, server: &Server) {
    for line in [
        "topic create orders --queues 1 --acks sync --flush sync --replica-groups g1",
        "topic create spare --spread",
        "topic update spare --flush async",
        "group create spare --from latest --retry-delays 1s --on-exhausted retry-forever --batch-per-key 2 --order queue",
        "topic namespace spare --leave --yes",
        "topic namespace --all --move-to live",
        "group create g --from earliest --max-attempts 1",
        "group create benched",
        "group update spare --max-attempts 2",
        "send orders --tag paid --key o-1 --property amount=5 --message-group k --timeout 60s",
        "send orders --key o-1 --deliver-at 2000-01-01T00:00:00Z",
        "consume orders --group tagged --filter paid --count 1 --invisible 1m --from earliest",
        "consume orders --group chosen --sql amount>1 --count 1 --idle-exit 60s",
        "bench --topic b --topics 1 --queues 1 --size 32 --batch 2 --in-flight 2 --messages 4 --rate 100 \
         --consumers 1 --message-groups 2 --key-prefix b- --delay 1ms",
        "bench --duration 100ms --acks sync --flush sync --consumers 1 --group benched",
    ] {
        tour.ask(line);
    }
    let delayed = [(); 2].map(|()| tour.ask("send orders --key o-1 --delay 1h"));
    tour.ask(&format!("recall orders {} --yes", delayed[0]["recall_handles"][0].as_str().unwrap()));

    let client = connect(server).await;
    let half = async |body| {
        client
            .producer("orders")
            .send_half(Message::new(body).with_key("o-1"))
            .await
            .unwrap()
            .id()
            .to_owned()
    };
    let [kept, dropped, open] = [half("kept").await, half("dropped").await, half("open").await];
    client.producer("spare").send(Message::new(vec![0xFF])).await.unwrap();
    for line in [
        "consume spare --group binary --count 1",
        "transaction list orders",
        "transaction list orders --exhausted",
        &format!("transaction check orders {open}"),
        &format!("transaction commit orders {kept} --yes"),
        &format!("transaction rollback orders {dropped} --yes"),
        "find o-1 --topic orders --limit 20",
        "find --topic orders --since 1h --until 2999-01-01T00:00:00Z",
        "find --topic orders --newest --limit 1",
        "find --topic orders --cursor newer",
        "topic list",
        "topic describe orders",
        "topic hot-keys orders",
        "group list",
        "status",
        "elections --replica-group g1",
    ] {
        tour.ask(line);
    }
}

async fn stuck_messages(tour: &Tour, server: &Server) {
    let client = connect(server).await;
    let consumer = client.simple_consumer("orders", "g");
    let [tagged, chosen] = [("tagged", "paid"), ("chosen", "amount > 1")];
    let others = [
        client.simple_consumer("orders", tagged.0).with_filter(Filter::tags(tagged.1)),
        client.simple_consumer("orders", chosen.0).with_filter(Filter::sql(chosen.1)),
    ];
    for other in &others {
        other.receive(1, Duration::ZERO).await.unwrap();
    }
    let held = client.simple_consumer("orders", "holding");
    held.receive(1, PATIENCE).await.unwrap();
    fail(&consumer, 2).await;
    for line in [
        "find o-1",
        "lag --group g --topic orders",
        "lag --group spare",
        "clients --group g",
        "group describe tagged",
        "group describe chosen",
        "group parked g --topic orders",
        "group keys g --topic orders --limit 5",
        "dead-letter list g --offset 0 --topic orders --limit 5 --since 1h --until 2999-01-01T00:00:00Z",
        "dead-letter show g --id none --key k --business-key o-1 --message-group k --tag paid",
        "dead-letter export g",
        "dead-letter redrive g --all --dry-run",
        "dead-letter purge g --all --yes",
        "group skip g --topic orders --key k --yes",
        "dead-letter export g",
        "group reset g --topic orders --queue 0 --offset 0 --dry-run",
        "group reset g --topic orders --to earliest --yes",
    ] {
        tour.ask(line);
    }
    fail(&consumer, 1).await;
    tour.ask("group release g --topic orders --key k");
    fail(&consumer, 1).await;
    let id = tour.ask("group parked g")["keys"][0]["message_id"].take();
    tour.ask(&format!(
        "group skip g --topic orders --message-group k --id {} --yes",
        id.as_str().unwrap()
    ));
}

async fn rare_causes(tour: &Tour, server: &Server) {
    tour.ask("topic create rare");
    tour.ask("group create lapsing --max-attempts 1");
    let clients = [connect(server).await, connect(server).await];
    let [wanting, other] = [(&clients[0], "a"), (&clients[1], "b")].map(|(client, tag)| {
        client.simple_consumer("rare", "mixed").with_filter(Filter::tags(tag))
    });
    wanting.receive(1, Duration::ZERO).await.unwrap();
    tour.ask("send rare --tag a --message-group k");
    tour.ask("send rare --tag a");
    other.receive(1, Duration::ZERO).await.unwrap();
    assert_eq!(tour.ask("lag --group mixed")["lag"][0]["cause"], "set-aside");

    let lapsing =
        clients[0].simple_consumer("rare", "lapsing").with_invisible_time(Duration::from_millis(1));
    assert_eq!(lapsing.receive(2, PATIENCE).await.unwrap().len(), 2);
    wait_for("a parked key", || tour.ask("group parked lapsing")["keys"].get(0).map(drop));
    wait_for("a dead letter", || {
        tour.ask("dead-letter list lapsing")["dead_letters"].get(0).map(drop)
    });
}

fn outbox(tour: &Tour) {
    let (database, server) = ("--database sqlite:shop.db?mode=rwc", tour.server.borrow());
    tour.run(&format!("outbox init {database} --print"));
    tour.run(&format!("outbox init {database}"));
    tour.run(&format!("outbox retry {database}"));
    tour.run(&format!("outbox status {database} --json"));
    tour.start(&format!(
        "outbox relay {database} --server {server} --interval 1s --lease 20s --keep 1m"
    ));
}

fn files_and_recovery(tour: &Tour) {
    for line in [
        "inspect one --json",
        "inspect one --dump",
        "backup copy --data-dir one --allow-stale --json",
        "restore copy --check --json",
        "restore copy --data-dir b1 --id b1 --json",
    ] {
        tour.run(line);
    }
    let secret = "--cluster-secret-file secret";
    let first = tour.start(&format!(
        "controller --id 1 --peers 1=127.0.0.1:0 --data-dir c1 {secret} --allow-unauthenticated"
    ));
    let first = first.address("listen");
    let broker = |id: &str, more: &str| {
        tour.start(&format!(
            "broker --id {id} --replica-group g1 --controllers {first} --min-in-sync 1 --data-dir {id} \
             --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 {secret}{more}"
        ))
    };
    let restored = broker("b1", "");
    tour.server.replace(restored.address("listen").into());
    tour.insist(&format!(
        "recover --controllers {first} --brokers b1 --yes --accept-loss --set-aside {secret} --json"
    ));
    let server = format!("--server {} --json", tour.server.borrow());
    let observer = broker("b2", " --observer --retention 30d");
    wait_for("the observer", || {
        let status = tour.try_run(&format!("status --check {server}"))?;
        (status["replica_groups"][0]["settings"]["retention"]["in_force"] == "30d").then_some(())
    });
    drop(restored);
    tour.server.replace(observer.address("listen").into());
    let server = format!("--server {} --json", tour.server.borrow());
    tour.insist(&format!(
        "force-election --replica-group g1 --to b2 --accept-loss --start-empty {server}"
    ));
    tour.insist(&format!("remove-broker b1 --yes {server}"));
    let second = tour.start(&format!(
        "controller --id 2 --peers 1={first},2=127.0.0.1:0 --data-dir c2 {secret}"
    ));
    tour.ask(&format!("add-controller 2 {}", second.address("listen")));
    tour.ask("remove-controller 2 --yes");
}

fn lost_message(tour: &Tour) {
    let start = || {
        let server = tour.start(
            "standalone --listen 127.0.0.1:0 --http 127.0.0.1:0 --remoting 127.0.0.1:0 --data-dir rot",
        );
        tour.server.replace(server.address("listen").into());
        server
    };
    let mut server = start();
    tour.ask("send orders");
    server.process.stop(Signal::TERM);
    let mut segments = fs::read_dir(tour.home.path().join("rot/commitlog")).unwrap();
    let segment = segments.next().unwrap().unwrap().path();
    let mut bytes = fs::read(&segment).unwrap();
    let body = bytes.windows(4).position(|it| it == b"body").unwrap();
    bytes[body] ^= 1;
    fs::write(segment, bytes).unwrap();
    let _server = start();
    let status = format!("status --json --server {}", tour.server.borrow());
    wait_for("the loss", || {
        tour.try_run(&status)?["replica_groups"][0]["lost_messages"].get(0).map(drop)
    });
}

fn secured(tour: &Tour) {
    let [certificate, key] = gimbal_security::SelfSigned::generate().to_pem();
    let secret = run(&mut tour.command("secret"), b"").text();
    let keys = format!("[keys.ops]\nsecret = '{}'\nadmin = true", secret.trim());
    for (name, content) in [
        ("cert", &certificate[..]),
        ("key", &key),
        ("keys", keys.as_bytes()),
        ("secret", secret.as_bytes()),
    ] {
        fs::write(tour.home.path().join(name), content).unwrap();
    }
    fs::write(tour.home.path().join("settings"), "data-dir = 'secured'").unwrap();
    let server = tour.start(
        "standalone --config settings --listen 127.0.0.1:0 --http 127.0.0.1:0 --remoting 127.0.0.1:0 \
         --access-keys keys --tls-cert cert --tls-key key --require-tls --http-hosts console.test \
         --log-level warn --log-format json --retention 1h --retention-size 1GiB --segment-size 1MiB \
         --max-connections 9 --max-inflight 64MiB --max-polls 9 --auto-create-topics --echo-access-point",
    );
    tour.server.replace(server.address("listen").into());
    tour.ask("status --tls --tls-ca cert --access-key ops --secret-file secret");
    let checked = tour.run(
        "config check broker --id b --controllers c:1 --advertise b:1 --peer-advertise b:2 \
         --remoting 127.0.0.1:3 --remoting-advertise b:3 \
         --cluster-secret-file secret --encrypt-peers --allow-unauthenticated --json",
    );
    let setting = checked["settings"][0].as_object().unwrap();
    assert!(
        checked["server"].is_string()
            && ["name", "value", "from"].iter().all(|it| setting.contains_key(*it))
    );
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        tour.run(&format!("completions {shell}"));
    }
    tour.run("--help");
}

fn cluster(tour: &Tour) {
    let line = "local-cluster --base-port 0 --data-dir cluster --json";
    let mut cluster = Process::start(&mut tour.command(line));
    let nodes = tour.note(line, &cluster.line());
    tour.server.replace(nodes["server"].as_str().unwrap().into());
    let other = if nodes["master"] == "b1" { "b2" } else { "b1" };
    tour.ask(&format!("handover --replica-group g1 --to {other}"));
    cluster.stop(Signal::TERM);
}

impl Tour {
    fn command(&self, line: &str) -> Command {
        let mut command = gimbal(&Vec::from_iter(line.split(' ')));
        command.current_dir(&self.home);
        command
    }

    fn start(&self, line: &str) -> Server {
        self.note(line, "");
        Server::start(&mut self.command(line))
    }

    #[track_caller]
    fn ask(&self, line: &str) -> Value {
        self.run(&format!("{line} --json --server {}", self.server.borrow()))
    }

    #[track_caller]
    fn run(&self, line: &str) -> Value {
        let outcome = run(&mut self.command(line), b"body");
        assert!(outcome.status.success(), "{line}: {}", outcome.stderr);
        self.note(line, &outcome.text())
    }

    fn try_run(&self, line: &str) -> Option<Value> {
        let outcome = run(&mut self.command(line), b"");
        outcome.status.success().then(|| self.note(line, &outcome.text()))
    }

    fn insist(&self, line: &str) {
        wait_for(line, || self.try_run(line));
    }

    /// Gives the last JSON value that it printed.
    fn note(&self, line: &str, printed: &str) -> Value {
        let commands = &mut *self.met.borrow_mut();
        let met = commands.entry(line.split(' ').next().unwrap().into()).or_default();
        met.extend(line.split(' ').filter(|word| word.starts_with("--")).map(str::to_owned));
        let values = serde_json::Deserializer::from_str(printed).into_iter().map_while(Result::ok);
        values.inspect(|value| collect(value, met)).last().unwrap_or_default()
    }
}

fn collect(value: &Value, met: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => _ = met.insert(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect(item, met)),
        Value::Object(fields) => {
            met.extend(fields.keys().cloned());
            fields.values().for_each(|field| collect(field, met));
        }
        _ => {}
    }
}
