//! `gimbal group describe`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use gimbal_client::{Filter, GroupDescription, GroupMember, Subscription};
use serde_json::{Value, json};

use super::{queues, settings_json, settings_table};
use crate::connect::ClientArgs;
use crate::{lag, output, refused};

pub async fn run(name: &str, args: &ClientArgs) -> Result<()> {
    let client = args.connect().await?;
    let (description, status) = tokio::join!(client.describe_group(name), client.status());
    let mut refused = status?.refused_clients;
    refused.retain(|it| it.group.as_deref() == Some(name));
    let alerts = refused::to_text(&refused).map(|text| format!("\n\n{text}")).unwrap_or_default();
    // A group whose only consumer is refused has never been created.
    let mut description = match description {
        Err(error) if !refused.is_empty() => bail!("{error}{alerts}"),
        description => description?,
    };
    description.group.order = Some(description.order);
    let mut json = settings_json(&description.group);
    json["dead_letters"] =
        output::unless_unknown(description.dead_letters, !description.missing.is_empty()).into();
    json["topics"] = description.subscriptions.iter().map(subscription_json).collect();
    json["missing"] = json!(description.missing);
    json["refused_clients"] = refused::to_json(&refused);
    args.print(&json, &(to_text(&description) + &alerts))?;
    output::refuse_partial("replica group", &description.missing)
}

fn subscription_json(subscription: &Subscription) -> Value {
    let member = |member: &GroupMember| {
        let filter = member.filter.as_ref().map(kind_and_text);
        let filter = filter.map(|(kind, text)| json!({ kind: text }));
        json!({ "id": member.id, "filter": filter, "shared": member.shared })
    };
    let mut json = lag::to_json(subscription);
    json["members"] = subscription.members.iter().map(member).collect();
    json["queues"] = subscription.queues.iter().map(queues::to_json).collect();
    json["unlisted_members"] = unlisted(subscription).into();
    json["filters_differ"] = subscription.filters_differ().into();
    json
}

fn to_text(description: &GroupDescription) -> String {
    let GroupDescription { group, subscriptions, dead_letters, missing, .. } = description;
    let mut sections = vec![
        settings_table(std::slice::from_ref(group)),
        format!("Dead letters: {}", output::lower_bound(*dead_letters, !missing.is_empty())),
        topics_table(subscriptions, missing),
        members_table(subscriptions, missing),
    ];
    sections.extend(unlisted_members(subscriptions));
    sections.extend(queues::table(subscriptions));
    sections.extend(subscriptions.iter().filter_map(lag::explain));
    sections.extend(subscriptions.iter().flat_map(queues::advice));
    sections.extend(queues::note_on_attempts(group, subscriptions).map(str::to_owned));
    sections.extend(subscriptions.iter().filter_map(lag::expiry_warning));
    sections.extend(subscriptions.iter().filter(|it| it.filters_differ()).map(|it| {
        format!(
            "Warning: the members have different filters for {}. Each message goes to a member \
             that wants it. Outside a rolling deploy, give each filter a group of its own.",
            it.topic
        )
    }));
    let members = subscriptions.iter().flat_map(|it| &it.members);
    let shared: BTreeSet<_> = members.filter(|it| it.shared).map(|it| &it.id).collect();
    sections.extend(shared.into_iter().map(|id| {
        format!(
            "Warning: several consumers seem to use the client id {id:?}. They count as one \
             member, with the filter of whichever asked last. Give each an id of its own."
        )
    }));
    sections.join("\n\n")
}

fn topics_table(subscriptions: &[Subscription], missing: &[String]) -> String {
    if subscriptions.is_empty() {
        return if missing.is_empty() { "It has read no topic yet." } else { "Topics: unknown" }
            .to_owned();
    }
    let rows = subscriptions.iter().map(|it| {
        let count = |number| output::lower_bound(number, it.partial);
        [
            it.topic.clone(),
            count(it.lag()),
            lag::age(it),
            count(it.backlog),
            count(it.in_flight),
            count(it.retrying),
            count(it.set_aside),
            count(it.parked_keys),
        ]
    });
    let header =
        ["TOPIC", "LAG", "OLDEST", "BACKLOG", "IN FLIGHT", "RETRYING", "SET ASIDE", "PARKED KEYS"];
    output::table(header, rows)
}

fn members_table(subscriptions: &[Subscription], missing: &[String]) -> String {
    if subscriptions.iter().all(|it| it.members.is_empty()) {
        let none = "No live member has begun to read.";
        return if missing.is_empty() { none } else { "Members: unknown" }.to_owned();
    }
    let rows = subscriptions.iter().flat_map(|subscription| {
        subscription.members.iter().map(|member| {
            let filter = member.filter.as_ref().map(kind_and_text);
            let filter = filter.map_or("*".to_owned(), |(kind, text)| format!("{kind}: {text}"));
            [subscription.topic.clone(), member.id.clone(), filter]
        })
    });
    output::table(["TOPIC", "MEMBER", "FILTER"], rows)
}

fn unlisted(subscription: &Subscription) -> u64 {
    u64::from(subscription.member_count).saturating_sub(subscription.members.len() as u64)
}

fn unlisted_members(subscriptions: &[Subscription]) -> Option<String> {
    let count: u64 = subscriptions.iter().map(unlisted).sum();
    (count > 0).then(|| {
        format!(
            "The list is cut short, and leaves out {}. `gimbal clients` shows who is connected.",
            output::count(count, "member")
        )
    })
}

fn kind_and_text(filter: &Filter) -> (&'static str, String) {
    match filter {
        Filter::Tags(tags) => ("tags", tags.clone()),
        Filter::Sql(sql) => ("sql", sql.clone()),
        other => ("other", format!("{other:?}")),
    }
}
