//! Our `.proto` files against the descriptors that the official clients were built from.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, FileDescriptorSet};

use crate::driver::Driver;
use crate::in_languages;
use crate::language::Language;

in_languages!(the_schema_is_the_clients: java = Java, python = Python, go = Go);

fn the_schema_is_the_clients(language: Language) {
    let ours = facts(FileDescriptorSet::decode(gimbal_proto::DESCRIPTORS).unwrap().file);
    let files = Driver::start(language).descriptors();
    let theirs = facts(files.iter().map(|file| Message::decode(&file[..]).unwrap()).collect());
    assert!(theirs.len() > 300, "only {} facts were read", theirs.len());

    let missing: Vec<_> = theirs.difference(&ours).collect();
    assert!(missing.is_empty(), "the client has, and we do not: {missing:#?}");
    let newer: Vec<_> = ours.difference(&theirs).map(|it| it.split(' ').next().unwrap()).collect();
    assert_eq!(newer, newer_than_client(language));
}

fn newer_than_client(language: Language) -> &'static [&'static str] {
    match language {
        Language::Python | Language::Go => &[
            "Code.INVALID_CLIENT_PROPERTIES",
            "Settings.ClientPropertiesEntry.key",
            "Settings.ClientPropertiesEntry.value",
            "Settings.client_properties",
        ],
        _ => &[],
    }
}

/// One line for each method, field and enum value, whichever file it is in.
fn facts(files: Vec<FileDescriptorProto>) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for file in files.iter().filter(|file| file.package() == "apache.rocketmq.v2") {
        add_types("", &file.message_type, &file.enum_type, &mut facts);
        for service in &file.service {
            facts.extend(service.method.iter().map(|method| {
                let input = (method.input_type(), method.client_streaming());
                let output = (method.output_type(), method.server_streaming());
                format!("{}.{} {input:?} -> {output:?}", service.name(), method.name())
            }));
        }
    }
    facts
}

fn add_types(
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
    facts: &mut BTreeSet<String>,
) {
    for message in messages {
        let scope = format!("{scope}{}.", message.name());
        for field in &message.field {
            let oneof = field.oneof_index.map(|index| message.oneof_decl[index as usize].name());
            let shape = (field.label(), field.r#type(), field.type_name(), field.proto3_optional());
            facts.insert(format!(
                "{scope}{} = {} {shape:?} {oneof:?}",
                field.name(),
                field.number()
            ));
        }
        add_types(&scope, &message.nested_type, &message.enum_type, facts);
    }
    for enumeration in enums {
        for value in &enumeration.value {
            facts.insert(format!(
                "{scope}{}.{} = {}",
                enumeration.name(),
                value.name(),
                value.number()
            ));
        }
    }
}
