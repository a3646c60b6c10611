//! Drives the official Rust client. The protocol is in `../../README.md`.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{io, process};

use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::error::ClientError;
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{self, AckMessageEntry, MessageBuilder, MessageView};
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::block_in_place;

/// The client gives the name of a status code, and keeps the number to itself.
const SCHEMA: &str = include_str!("../../../proto/schema/apache/rocketmq/v2/status.proto");

/// Keeps what later requests name by number.
#[derive(Default)]
struct Driver {
    producers: Table<Arc<Producer>>,
    consumers: Table<Arc<Consumer>>,
    deliveries: Table<Arc<MessageView>>,
    transactions: Table<Decide>,
    calls: Table<mpsc::Sender<String>>,
}

struct Consumer {
    client: SimpleConsumer,
    topic: String,
    filter: FilterExpression,
}

/// Commits if given `true`. The client's transaction has no nameable type.
type Decide = Box<dyn FnOnce(bool) -> Decision + Send>;
type Decision = Pin<Box<dyn Future<Output = Result<(), ClientError>> + Send>>;

/// Has the fields of every operation.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    id: u64,
    op: String,
    client: u64,
    endpoints: String,
    topic: String,
    group: String,
    filter: String,
    filter_type: String,
    wait_s: u64,
    message: Message,
    transactional: bool,
    transaction: u64,
    max: i32,
    invisible_s: u64,
    delivery: u64,
    call: u64,
    answer: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Message {
    topic: String,
    #[serde(with = "hex")]
    body: Vec<u8>,
    tag: Option<String>,
    keys: Vec<String>,
    properties: HashMap<String, String>,
    message_group: Option<String>,
    deliver_at_ms: Option<i64>,
}

#[derive(Serialize)]
struct Refusal {
    code: Option<u32>,
    text: String,
}

#[tokio::main]
async fn main() {
    let driver: &Driver = Box::leak(Box::default());
    for line in io::stdin().lines() {
        let request: Request = serde_json::from_str(&line.unwrap()).unwrap();
        tokio::spawn(async move {
            let id = request.id;
            let reply = tokio::spawn(driver.perform(request)).await;
            let reply = reply.unwrap_or_else(|panic| Err(Refusal::new(panic.to_string())));
            println!("{}", json!({"id": id, "reply": reply}));
        });
    }
    // The runtime would wait for a checker that nobody will answer.
    process::exit(0);
}

impl Driver {
    async fn perform(&'static self, request: Request) -> Result<Value, Refusal> {
        match request.op.as_str() {
            "producer" => self.start_producer(request).await?,
            "simple_consumer" => self.start_consumer(request).await?,
            "close" => self.close(request.client).await?,
            "send" => return Ok(self.send(request).await?),
            "commit" => self.transactions.take(request.transaction)?(true).await?,
            "rollback" => self.transactions.take(request.transaction)?(false).await?,
            "receive" => return Ok(self.receive(request).await?),
            "ack" => {
                let delivery = self.deliveries.get(request.delivery);
                self.consumers.get(request.client).client.ack(&*delivery).await?;
            }
            "answer" => self.calls.take(request.call)?.send(request.answer).unwrap(),
            op => return Err(Refusal::new(format!("unsupported: {op}"))),
        }
        Ok(json!({}))
    }

    async fn start_producer(&'static self, request: Request) -> Result<(), ClientError> {
        let mut option = ProducerOption::default();
        option.set_topics(vec![&request.topic]);
        let checker = Box::new(move |_, view| self.check(request.client, view));
        let mut producer =
            Producer::new_transaction_producer(option, client_option(&request), checker)?;
        producer.start().await?;
        self.producers.put(request.client, Arc::new(producer));
        Ok(())
    }

    async fn start_consumer(&self, request: Request) -> Result<(), ClientError> {
        let mut option = SimpleConsumerOption::default();
        option.set_consumer_group(&request.group);
        option.set_topics(vec![&request.topic]);
        let mut connection = client_option(&request);
        connection.set_long_polling_timeout(Duration::from_secs(request.wait_s));
        let mut client = SimpleConsumer::new(option, connection)?;
        client.start().await?;
        let kind = if request.filter_type == "sql" { FilterType::Sql } else { FilterType::Tag };
        let filter = FilterExpression::new(kind, request.filter);
        let consumer = Consumer { client, topic: request.topic, filter };
        self.consumers.put(request.client, Arc::new(consumer));
        Ok(())
    }

    async fn close(&self, client: u64) -> Result<(), Refusal> {
        let in_use = || Refusal::new("unsupported: closing a client that is in use".into());
        if let Ok(producer) = self.producers.take(client) {
            return Ok(Arc::into_inner(producer).ok_or_else(in_use)?.shutdown().await?);
        }
        let consumer = Arc::into_inner(self.consumers.take(client)?).ok_or_else(in_use)?;
        Ok(consumer.client.shutdown().await?)
    }

    async fn send(&self, request: Request) -> Result<Value, ClientError> {
        let producer = self.producers.get(request.client);
        let message = request.message.build(request.transactional)?;
        if !request.transactional {
            return Ok(json!({"id": producer.send(message).await?.message_id()}));
        }
        let transaction = producer.send_transaction_message(message).await?;
        let id = transaction.message_id().to_owned();
        let decide = |commit| if commit { transaction.commit() } else { transaction.rollback() };
        Ok(json!({"id": id, "transaction": self.transactions.add(Box::new(decide))}))
    }

    async fn receive(&self, request: Request) -> Result<Value, ClientError> {
        let Consumer { client, topic, filter } = &*self.consumers.get(request.client);
        let invisible = Duration::from_secs(request.invisible_s);
        let views = client.receive_with(topic, filter, request.max, invisible).await?;
        let deliveries = views.into_iter().map(|view| {
            // Only here: the client panics if asked for the handle of a check-back's message.
            let handle = view.receipt_handle();
            let mut delivery = self.delivery(view);
            delivery["receipt_handle"] = handle.into();
            delivery
        });
        Ok(json!({"deliveries": Vec::from_iter(deliveries)}))
    }

    fn check(&self, client: u64, view: MessageView) -> TransactionResolution {
        let (sender, answer) = mpsc::channel();
        let call = self.calls.add(sender);
        println!("{}", json!({"call": call, "client": client, "delivery": self.delivery(view)}));
        match block_in_place(|| answer.recv()).unwrap().as_str() {
            "commit" => TransactionResolution::COMMIT,
            "rollback" => TransactionResolution::ROLLBACK,
            _ => TransactionResolution::UNKNOWN,
        }
    }

    fn delivery(&self, view: MessageView) -> Value {
        let view = Arc::new(view);
        json!({
            "index": self.deliveries.add(view.clone()),
            "id": view.message_id(),
            "attempt": view.delivery_attempt(),
            "born_at_ms": view.born_timestamp() * 1000,
            "born_host": view.born_host(),
            "corrupted": false,
            "message": Message::of(&view),
        })
    }
}

fn client_option(request: &Request) -> ClientOption {
    let mut option = ClientOption::default();
    option.set_access_url(request.endpoints.replace(';', ","));
    option
}

impl Message {
    fn build(self, transactional: bool) -> Result<impl message::Message, ClientError> {
        let mut builder = MessageBuilder::builder()
            .set_topic(self.topic)
            .set_body(self.body)
            .set_keys(self.keys)
            .set_properties(self.properties);
        if let Some(tag) = self.tag {
            builder = builder.set_tag(tag);
        }
        if let Some(group) = self.message_group {
            builder = builder.set_message_group(group);
        }
        if let Some(milliseconds) = self.deliver_at_ms {
            builder = builder.set_delivery_timestamp(milliseconds / 1000);
        }
        if transactional {
            builder = builder.enable_transaction();
        }
        builder.build()
    }

    fn of(view: &MessageView) -> Self {
        Self {
            topic: view.topic().to_owned(),
            body: view.body().to_vec(),
            tag: view.tag().map(str::to_owned),
            keys: view.keys().to_vec(),
            properties: view.properties().clone(),
            message_group: view.message_group().map(str::to_owned),
            deliver_at_ms: view.delivery_timestamp().map(|seconds| seconds * 1000),
        }
    }
}

impl Refusal {
    fn new(text: String) -> Self {
        Self { code: None, text }
    }
}

impl From<ClientError> for Refusal {
    fn from(error: ClientError) -> Self {
        let name = error.context().iter().find(|(key, _)| *key == "code");
        let code = name.and_then(|(_, name)| {
            let (_, rest) = SCHEMA.split_once(&format!(" {name} = "))?;
            rest.split_once(';')?.0.parse().ok()
        });
        Self { code, text: error.to_string() }
    }
}

/// A map by number, for any task.
struct Table<T> {
    values: Mutex<HashMap<u64, T>>,
    next: AtomicU64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { values: Mutex::default(), next: AtomicU64::default() }
    }
}

impl<T> Table<T> {
    fn add(&self, value: T) -> u64 {
        let number = self.next.fetch_add(1, Relaxed);
        self.put(number, value);
        number
    }

    fn put(&self, number: u64, value: T) {
        self.values.lock().unwrap().insert(number, value);
    }

    fn take(&self, number: u64) -> Result<T, Refusal> {
        let value = self.values.lock().unwrap().remove(&number);
        value.ok_or_else(|| Refusal::new("unsupported: the client allows this only once".into()))
    }
}

impl<T: Clone> Table<T> {
    fn get(&self, number: u64) -> T {
        self.values.lock().unwrap()[&number].clone()
    }
}
