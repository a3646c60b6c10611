//! Puts extreme values in the numeric fields that a schema has, so that no new one is forgotten.

use std::sync::LazyLock;

use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value,
};

/// Each is cut to its field's width.
pub const EXTREMES: [i128; 12] = [
    0,
    1,
    -1,
    u16::MAX as i128 + 1,
    i32::MIN as i128,
    i32::MAX as i128,
    u32::MAX as i128,
    i64::MIN as i128,
    i64::MAX as i128,
    i64::MAX as i128 / 1000,
    u64::MAX as i128 / 1000,
    u64::MAX as i128 - 1,
];
/// Of a request, with several extreme fields at once.
const MIXTURES: usize = 12;

/// From the message down to a numeric field.
type Path = Vec<FieldDescriptor>;

pub fn descriptor(name: &str) -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(gimbal_proto::DESCRIPTORS).unwrap());
    POOL.get_message_by_name(name).unwrap_or_else(|| panic!("no schema has {name}"))
}

pub fn from_json(name: &str, json: &serde_json::Value) -> DynamicMessage {
    DynamicMessage::deserialize(descriptor(name), json).unwrap_or_else(|it| panic!("{json}: {it}"))
}

/// Each field with each extreme, and then mixtures.
pub fn variants(valid: &DynamicMessage, random: &mut fastrand::Rng) -> Vec<DynamicMessage> {
    let (paths, mut variants) = (paths(&valid.descriptor()), Vec::new());
    for path in &paths {
        for extreme in EXTREMES {
            let mut variant = valid.clone();
            set(&mut variant, path, extreme);
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
    }
    for _ in 0..if paths.len() > 1 { MIXTURES } else { 0 } {
        let mut variant = valid.clone();
        for _ in 0..3 {
            let (path, extreme) =
                (random.choice(&paths).unwrap(), random.choice(EXTREMES).unwrap());
            set(&mut variant, path, extreme);
        }
        variants.push(variant);
    }
    variants
}

fn paths(message: &MessageDescriptor) -> Vec<Path> {
    let mut found = Vec::new();
    for field in message.fields().filter(|field| !field.is_map()) {
        match field.kind() {
            Kind::Message(inner) => {
                found.extend(
                    paths(&inner).into_iter().map(|rest| [vec![field.clone()], rest].concat()),
                );
            }
            Kind::String | Kind::Bytes | Kind::Bool => {}
            _ => found.push(vec![field]),
        }
    }
    found
}

fn set(message: &mut DynamicMessage, path: &[FieldDescriptor], extreme: i128) {
    let (field, rest) = path.split_first().unwrap();
    let mut value = message.get_field(field).into_owned();
    let place = match &mut value {
        Value::List(items) => {
            items.resize(1, Value::default_value(&field.kind()));
            &mut items[0]
        }
        single => single,
    };
    match place {
        Value::Message(inner) => set(inner, rest, extreme),
        Value::I32(number) | Value::EnumNumber(number) => *number = extreme as i32,
        Value::I64(number) => *number = extreme as i64,
        Value::U32(number) => *number = extreme as u32,
        Value::U64(number) => *number = extreme as u64,
        Value::F32(number) => *number = extreme as f32,
        Value::F64(number) => *number = extreme as f64,
        other => panic!("{other:?} is no number"),
    }
    message.set_field(field, value);
}
