mod agenda;
mod browsing;
mod checks;
mod classic;
mod dead_letters;
mod definitions;
mod expiry;
mod hot_keys;
mod instances;
mod lag;
mod looking;
mod losing;
mod passing;
mod patrol;
mod polls;
mod presence;
mod queue_progress;
mod reports;
mod reset_counts;
mod resetting;
mod selection;
mod sending;
mod sequences;
mod settling;
mod takeover;
mod tracing;
mod unfinished;
mod wait_lists;
mod withheld;

use std::collections::BTreeMap;

use gimbal_store::record::{Location, Policy, QueueId, Record, TopicId};
use gimbal_store::{Cold, Position, Room};

use self::checks::Checks;
use self::classic::Classic;
use self::expiry::Expiry;
use self::hot_keys::HotKeys;
use self::polls::Polls;
use self::presence::Presence;
use self::selection::Halt;
use self::takeover::Takeover;
use self::unfinished::{MAX_UNFINISHED, Progress, Task, Unfinished};
use crate::notes::Notes;
use crate::transactions::Asked;
use crate::{
    CallerId, CrewRequest, GroupRequest, Lifetime, Member, Receive, Refusal, Reply, Request, Sign,
    State, TopicRequest, Turn, effort,
};

/// While a duration runs, the log time is written this often, so that a failover loses little of it.
const TICK_MS: u64 = 1000;
/// Far less than the store keeps warm, or what is fetched last would push out what is needed first.
const PREFETCHED_BYTES: u64 = 16 << 20;
const PREFETCHED_RECORDS: usize = 512;

/// Makes one epoch's decisions. It holds nothing that must outlive its master.
pub struct Dispatcher {
    settings: Settings,
    polls: Polls,
    presence: Presence,
    checks: Checks,
    classic: Classic,
    hot_keys: HotKeys,
    unfinished: Unfinished,
    takeover: Option<Takeover>,
    /// A record was left applied in part, and what waits for it has not been woken yet.
    was_busy: bool,
    /// Check-backs are left over from the last round.
    has_checks_left: bool,
    /// `None` while the first timer is being read from disk.
    next_timer_ms: Option<u64>,
    /// The next expiry's cut and the starts of the queues that are still to be trimmed.
    trimming: Option<(Position, BTreeMap<QueueId, u64>)>,
    expiry: Option<Expiry>,
    /// When it was last asked whether the log time should be written.
    ticked_ms: u64,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// For a group that is created on first use.
    pub default_policy: Policy,
    pub first_check_ms: u64,
    pub check_interval_ms: u64,
    pub max_checks: u32,
    pub retention: Retention,
    /// What expiry may do in one round, at least 64. Looking at a timer or an index entry costs 1,
    /// and so does copying a byte.
    pub expiry_effort: usize,
}

/// When a segment expires.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age_ms: u64,
    pub bytes: Option<u64>,
}

/// Why a request was not carried out.
enum Stop {
    Refused(Refusal),
    /// It is tried again, so whatever it has written must be safe to find done.
    Cold,
    /// Likewise, in the next round.
    Tired,
}

/// `None` if the answer is given elsewhere.
type Decided = Result<Option<Reply>, Stop>;

impl Dispatcher {
    /// Writes the epoch's opening record. The state must cover the whole log.
    pub fn open(master: String, settings: Settings, turn: &mut Turn<'_>) -> Self {
        turn.log(Record::EpochOpened { master }, &[]);
        turn.state.notes = Notes { since_ms: turn.now_ms, ..Notes::default() };
        let mut dispatcher = Self {
            settings,
            polls: Polls::default(),
            presence: Presence::new(turn.now_ms),
            checks: Checks::new(turn.now_ms),
            classic: Classic::new(turn.now_ms),
            hot_keys: HotKeys::new(turn.now_ms),
            unfinished: Unfinished::default(),
            takeover: Some(Takeover::new()),
            was_busy: false,
            has_checks_left: false,
            trimming: None,
            next_timer_ms: Some(0),
            expiry: None,
            ticked_ms: turn.now_ms,
        };
        dispatcher.take_changes(turn);
        dispatcher.take_over(turn);
        dispatcher
    }

    /// A check-back that has its time keeps it.
    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// Every request is answered once, in this turn or a later one, unless it is cancelled.
    pub fn handle(
        &mut self,
        caller: CallerId,
        request: &Request,
        lifetime: Lifetime,
        turn: &mut Turn<'_>,
    ) {
        assert!(
            self.takes_requests() || request.is_look(),
            "a request would overtake one that is half done"
        );
        let mut progress = Progress::default();
        if let Some(halt) = self.attempt(caller, request, lifetime, &mut progress, turn) {
            self.postpone(
                caller,
                Task { request: request.clone(), lifetime, progress },
                halt,
                turn,
            );
        }
    }

    /// Not while one that must keep its place waits for the next [`Self::serve`].
    pub fn takes_requests(&self) -> bool {
        self.unfinished.blocking.is_none()
    }

    /// Says why the request is not finished, if it is not.
    fn attempt(
        &mut self,
        caller: CallerId,
        request: &Request,
        lifetime: Lifetime,
        progress: &mut Progress,
        turn: &mut Turn<'_>,
    ) -> Option<Halt> {
        turn.spend(effort::REQUEST);
        turn.blame(Some(request.signature()));
        let mut halt = None;
        let decided = self
            .admit(caller, request, lifetime, turn)
            .and_then(|()| self.decide(caller, request, lifetime, progress, turn));
        match decided {
            Ok(None) => {}
            Ok(Some(reply)) => turn.answer(caller, Ok(reply)),
            // Some of its messages are stored, so only "outcome unknown" is true.
            Err(Stop::Refused(_)) if request.is_send() && sending::has_stored(progress) => {
                turn.answer(caller, Err(Refusal::Late))
            }
            Err(Stop::Refused(refusal)) => turn.answer(caller, Err(refusal)),
            Err(Stop::Cold) => halt = Some(Halt::Cold),
            Err(Stop::Tired) => halt = Some(Halt::Tired),
        }
        turn.blame(None);
        self.take_changes(turn);
        halt
    }

    /// Lets a request through to its decision, unless it is late or must wait for its turn.
    fn admit(
        &mut self,
        caller: CallerId,
        request: &Request,
        lifetime: Lifetime,
        turn: &Turn<'_>,
    ) -> Result<(), Stop> {
        if turn.now_ms > lifetime.until_ms {
            self.unfinished.stop_waiting(caller);
            return Err(Refusal::Late.into());
        }
        if self.must_wait(request, turn.state)
            || self.unfinished.wait_lists.has_others_ahead_of(caller, request)
        {
            self.unfinished.wait_lists.join(caller, request);
            return Err(Stop::Cold);
        }
        self.unfinished.stop_waiting(caller);
        Ok(())
    }

    fn postpone(&mut self, caller: CallerId, task: Task, halt: Halt, turn: &mut Turn<'_>) {
        let Unfinished { blocking, tasks, .. } = &mut self.unfinished;
        if task.request.is_send() || matches!(task.request, Request::DefineTopic(_)) {
            *blocking = Some((caller, task));
            return;
        }
        if tasks.len() >= MAX_UNFINISHED {
            self.unfinished.stop_waiting(caller);
            let refusal = Refusal::limit(MAX_UNFINISHED, "requests waiting for the disk");
            return turn.answer(caller, Err(refusal));
        }
        tasks.insert(caller, task);
        let agenda = self.unfinished.agenda_of(caller);
        if halt == Halt::Cold { agenda.chill(caller) } else { agenda.push(caller) }
    }

    fn resume(&mut self, turn: &mut Turn<'_>) {
        let blocking = self.unfinished.blocking.take();
        blocking.into_iter().for_each(|(caller, task)| self.go_on(caller, task, turn));
        turn.begin_slice();
        while let Some(caller) = self.unfinished.agenda.pop() {
            turn.spend(effort::LOOKUP);
            if let Some(task) = self.unfinished.tasks.remove(&caller) {
                self.go_on(caller, task, turn);
            }
            if turn.is_tired() {
                return;
            }
        }
    }

    /// It gets a whole slice, so that it always gets further.
    fn go_on(&mut self, caller: CallerId, mut task: Task, turn: &mut Turn<'_>) {
        let Task { request, lifetime, progress } = &mut task;
        let halt =
            turn.in_own_slice(|turn| self.attempt(caller, request, *lifetime, progress, turn));
        if let Some(halt) = halt {
            self.postpone(caller, task, halt, turn);
        }
    }

    /// Whether it needs a part of the state that is in the middle of a record, or that a new master
    /// has not been through yet.
    fn must_wait(&self, request: &Request, state: &State) -> bool {
        match request {
            Request::Presence { .. }
            | Request::Unsubscribe { .. }
            | Request::Crew { request: CrewRequest::Leave { .. }, .. }
                if self.takeover.is_some() =>
            {
                true
            }
            _ if !state.is_busy() || request.is_send() => false,
            Request::DefineGroup(_) | Request::Presence { .. } => false,
            Request::DefineTopic(definition) => definitions::replaces(definition, state),
            Request::Measure { .. }
            | Request::Trace(_)
            | Request::Topic {
                request: TopicRequest::Describe | TopicRequest::RemoveDeadLetters { .. },
                ..
            } => true,
            _ => state.is_busy_with(request.group().and_then(|name| state.group_id(name))),
        }
    }

    fn decide(
        &mut self,
        caller: CallerId,
        request: &Request,
        lifetime: Lifetime,
        progress: &mut Progress,
        turn: &mut Turn<'_>,
    ) -> Decided {
        // A later master may have given it out, so only one that still commits may call it unknown.
        if request.newest_ticket().is_some_and(|ticket| ticket > turn.state.last_ticket) {
            turn.log(Record::Barrier, &[]);
        }
        Ok(Some(match request {
            Request::Topic { topic, request } => {
                match (definitions::topic_id(topic, turn.state), request) {
                    (Ok(topic), _) => {
                        return self
                            .decide_for_topic(caller, topic, request, lifetime, progress, turn);
                    }
                    // The group has had no dead letter yet.
                    (Err(_), TopicRequest::ListDeadLetters { .. }) => {
                        Reply::DeadLetters { letters: Vec::new(), next: None, end: 0 }
                    }
                    (Err(_), TopicRequest::RemoveDeadLetters { .. }) => {
                        Reply::Removed { count: 0, without_topic: 0 }
                    }
                    (Err(_), TopicRequest::Delete { .. }) => Reply::Done,
                    (Err(refusal), _) => return Err(refusal.into()),
                }
            }
            Request::Group { topic, group, request: GroupRequest::Queue(request) } => {
                let settings = &self.settings;
                return self
                    .classic
                    .decide_for_queue(caller, topic, group, request, settings, turn);
            }
            Request::Crew { group, request } => {
                return self.classic.decide_for_crew(caller, group, request, &self.settings, turn);
            }
            Request::View(spot) => classic::view(*spot, turn)?,
            Request::PollGroupChecks { producer_group, wait_ms, reached } => {
                let asked = Asked::Group(*producer_group);
                self.checks.count(asked, reached, &self.settings, turn);
                self.checks.wait(caller, asked, 0, turn.now_ms + wait_ms)?;
                return Ok(None);
            }
            Request::Group { topic, group, request } => {
                if let GroupRequest::Receive(Receive { member, .. })
                | GroupRequest::Subscribe(member) = request
                {
                    definitions::await_dead_letters(topic, turn)?;
                    if let Some(start) = member.start {
                        classic::place_the_unplaced(topic, group, start, turn)?;
                    }
                    classic::make_way(group, turn)?;
                }
                let topic = definitions::topic_id(topic, turn.state)?;
                return self.decide_for_group(caller, topic, group, request, progress, turn);
            }
            Request::DefineTopic(definition) => {
                definitions::define_topic(definition, turn);
                Reply::Done
            }
            Request::DefineGroup(definition) => {
                definitions::define_group(definition, turn).map(|_| Reply::Done)?
            }
            Request::Survey
            | Request::Suspect(_)
            | Request::Resign { .. }
            | Request::Search { .. } => {
                unreachable!("it is the broker's")
            }
            Request::ListGroups { from } => reports::groups(*from, turn),
            Request::DescribeGroup { group } => {
                Reply::Group(reports::group(group, &self.presence, &self.classic, progress, turn)?)
            }
            Request::DeleteGroup { group, id } => definitions::delete_group(group, *id, turn)?,
            Request::RenameGroup { group, to } => definitions::rename_group(group, to, turn)?,
            Request::NoteRefusal(client) => {
                turn.state.notes.refusals.note(client, turn.now_ms, turn.wall_ms);
                Reply::Done
            }
            Request::Measure { after } => reports::measure(*after, progress, turn)?,
            Request::Trace(records) => tracing::trace(records, progress, turn)?,
            Request::Presence { client, sign } => {
                if *sign == Sign::Closed && !self.polls.dismiss_client(*client, turn) {
                    return Err(Stop::Tired);
                }
                self.presence.note(*client, *sign, turn)?;
                Reply::Done
            }
            Request::Unsubscribe { group, client, except } => {
                self.presence.unsubscribe(*client, group, except, &self.polls, turn)?;
                Reply::Done
            }
        }))
    }

    fn decide_for_topic(
        &mut self,
        caller: CallerId,
        topic: TopicId,
        request: &TopicRequest,
        lifetime: Lifetime,
        progress: &mut Progress,
        turn: &mut Turn<'_>,
    ) -> Decided {
        Ok(Some(match *request {
            TopicRequest::Send { created, .. }
                if created < turn.state.topics[topic].definition.created =>
            {
                return Err(Refusal::TopicReplaced.into());
            }
            TopicRequest::Send { ref messages, half, sequence, spot, .. } => {
                let since_ms = lifetime.since_ms;
                let send = sending::Send { topic, messages, half, sequence, spot, since_ms };
                send.store(caller, &self.settings, progress, turn)?;
                return Ok(None);
            }
            TopicRequest::Recall { ticket, due_ms, born_ms } => {
                withheld::recall(topic, ticket, due_ms, born_ms, turn)?
            }
            TopicRequest::EndTransaction { ticket, decision, by_operator } => {
                withheld::end_transaction(topic, ticket, decision, by_operator, turn)?
            }
            TopicRequest::PollChecks { producer, wait_ms, ref reached } => {
                let asked = Asked::ProducersOf(topic);
                self.checks.count(asked, reached, &self.settings, turn);
                self.checks.wait(caller, asked, producer, turn.now_ms + wait_ms)?;
                return Ok(None);
            }
            TopicRequest::ListTransactions { after } => reports::transactions(topic, after, turn),
            TopicRequest::CheckAgain { ticket } => withheld::check_again(topic, ticket, turn)?,
            TopicRequest::ListHotKeys => self.hot_keys.list(topic, turn),
            TopicRequest::Describe => reports::topic(topic, turn)?,
            TopicRequest::Delete { created } => definitions::delete_topic(topic, created, turn),
            TopicRequest::ListMessages { from_ms, until_ms, browse, limit } => {
                browsing::list(topic, from_ms..until_ms, browse, limit, turn)?
            }
            TopicRequest::MessageAt(slot) => browsing::message_at(topic, slot, turn)?,
            TopicRequest::Bounds { queue, time_ms } => {
                classic::bounds(topic, queue, time_ms, turn)?
            }
            TopicRequest::ListDeadLetters { from } => dead_letters::list(topic, from, turn)?,
            TopicRequest::RemoveDeadLetters { ref offsets, ref seen, redrive } => {
                dead_letters::remove(topic, offsets, seen, redrive, progress, turn)?
            }
        }))
    }

    fn decide_for_group(
        &mut self,
        caller: CallerId,
        topic: TopicId,
        group: &str,
        request: &GroupRequest,
        progress: &mut Progress,
        turn: &mut Turn<'_>,
    ) -> Decided {
        let known = definitions::subscription(topic, group, turn.state);
        let mut join = |member: &Member, turn: &mut Turn<'_>| {
            let id = match known {
                Some(id) => id,
                None => definitions::subscribe(topic, group, member.start, &self.settings, turn)?,
            };
            Ok::<_, Stop>((id, self.presence.join(id, member, turn)?))
        };
        Ok(Some(match *request {
            GroupRequest::Receive(ref receive) => {
                let (id, reader) = join(&receive.member, turn)?;
                self.presence.note_receive(reader.client, turn.now_ms, receive.wait_ms);
                self.presence.note_instance(reader.client, receive.instance, turn.now_ms);
                let client = reader.client;
                let repeated = self.polls.add(caller, id, reader, receive, turn)?;
                return Ok(repeated.inspect(|_| self.presence.note_handout(client, turn.now_ms)));
            }
            GroupRequest::Subscribe(ref member) => join(member, turn).map(|_| Reply::Done)?,
            GroupRequest::LeaseOf { request } => known
                .and_then(|id| polls::leased_to(id, request, turn))
                .unwrap_or(Reply::Received(Vec::new())),
            GroupRequest::Confirm(ticket) => settling::confirm(known, ticket, turn),
            GroupRequest::Ack(ref handles) => {
                settling::acknowledge(known, handles, progress, turn)?
            }
            GroupRequest::Nack { handle, give_up } => settling::nack(known, handle, give_up, turn)?,
            GroupRequest::ChangeInvisible { handle, invisible_ms } => {
                settling::change_invisible(known, handle, invisible_ms, turn)?
            }
            GroupRequest::ListKeys { only_parked, skip } => {
                reports::keys(known, only_parked, skip, turn)
            }
            GroupRequest::DescribeKey { key, only_parked } => {
                reports::key(known, key, only_parked, turn)
            }
            GroupRequest::CountReset(ref places) => {
                reset_counts::count(topic, group, places, progress, turn)?
            }
            GroupRequest::SkipHead { queue, seen, request } => {
                classic::skip_head(known, queue, seen, request, turn)?
            }
            GroupRequest::Unpark { key, skip, request, seen } => {
                settling::unpark(known, key, skip, request, seen, turn)?
            }
            GroupRequest::Reset { ref to, request } => {
                resetting::reset(topic, group, to, request, turn)?
            }
            GroupRequest::Queue(_) => unreachable!("it is for classic consumers"),
        }))
    }

    fn take_changes(&mut self, turn: &mut Turn<'_>) {
        self.classic.note_changes(turn);
        self.polls.take_changes(turn);
        turn.changes.queues.clear();
        for (topic, key, at) in std::mem::take(&mut turn.changes.keyed) {
            self.hot_keys.count(topic, key, at, turn);
        }
        self.was_busy |= std::mem::take(&mut turn.changes.has_left_chores);
    }

    /// Forgets a request that waits, and says whether there was one.
    pub fn cancel(&mut self, caller: CallerId) -> bool {
        self.unfinished.stop_waiting(caller);
        self.polls.remove(caller)
            || self.checks.remove(caller)
            || self.classic.cancel(caller)
            || self.unfinished.tasks.remove(&caller).is_some()
    }

    /// Does what time and the last requests have made due. Call it after each round of requests,
    /// so that a hand-out rides in the batch that enables it.
    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        self.catch_up(turn);
        self.take_over(turn);
        self.resume(turn);
        self.resume_looks(turn);
        turn.begin_slice();
        self.next_timer_ms = withheld::fire_timers(turn);
        if turn.journal.room() >= Room::Consuming && !turn.state.is_busy_with(None) {
            self.has_checks_left = !self.checks.serve(turn);
        }
        turn.begin_slice();
        self.presence.end_the_silent(&self.polls, turn);
        self.take_changes(turn);
        if turn.journal.room() >= Room::Consuming {
            self.polls.serve(&mut self.presence, turn);
        }
        self.take_changes(turn);
        self.classic.serve(turn);
        self.take_changes(turn);
        if turn.journal.room() >= Room::Consuming {
            self.tick(turn);
        }
    }

    /// Goes on with the records that are applied in steps, and wakes what has waited for them.
    fn catch_up(&mut self, turn: &mut Turn<'_>) {
        turn.begin_slice();
        turn.catch_up();
        if !turn.state.is_busy() && std::mem::take(&mut self.was_busy) {
            self.warmed();
        }
    }

    fn take_over(&mut self, turn: &mut Turn<'_>) {
        turn.begin_slice();
        let Self { polls, presence, classic, .. } = self;
        if self.takeover.take_if(|it| it.advance(polls, presence, classic, turn)).is_some() {
            self.unfinished.warmed();
        }
    }

    fn tick(&mut self, turn: &mut Turn<'_>) {
        let now_ms = turn.now_ms;
        if now_ms < self.ticked_ms.max(turn.state.clock.log_ms) + TICK_MS {
            return;
        }
        self.ticked_ms = now_ms;
        turn.state.notes.key_index.get_mut().forget_if_idle(now_ms);
        if self.polls.have_alarms()
            || turn.state.has_a_window_drained(now_ms)
            || turn.state.transactions.are_waiting(now_ms)
            || turn.state.locked_until_ms > now_ms
        {
            turn.log(Record::Tick, &[]);
        }
    }

    /// Begins to clear the log before `cut` of all that is still needed. `starts` has the queues
    /// that lose messages.
    pub fn retain_from(
        &mut self,
        cut: Position,
        starts: BTreeMap<QueueId, u64>,
        turn: &mut Turn<'_>,
    ) {
        turn.state.notes.is_trimming = true;
        self.trimming = Some((cut, starts));
        self.trim(turn);
    }

    fn trim(&mut self, turn: &mut Turn<'_>) {
        let trimmed = |(_, starts): &mut _| turn.log_all_passed() && expiry::trim(starts, turn);
        if let Some((cut, _)) = self.trimming.take_if(trimmed) {
            turn.state.notes.is_trimming = false;
            self.expiry = Some(Expiry::new(cut));
        }
        self.take_changes(turn);
    }

    /// Does a little of that clearing, which ends with the record that lets the segments go.
    pub fn clear_expiring(&mut self, turn: &mut Turn<'_>) {
        self.catch_up(turn);
        turn.begin_slice();
        if self.trimming.is_some() {
            self.trim(turn);
        } else if !turn.state.is_busy() {
            self.expiry.take_if(|expiry| expiry.advance(self.settings.expiry_effort, turn));
            self.take_changes(turn);
        }
    }

    pub fn is_expiring(&self) -> bool {
        self.trimming.is_some() || self.expiry.is_some()
    }

    /// Answers polls that have waited long enough, and says whether that was all of them. It writes
    /// nothing.
    pub fn expire(&mut self, turn: &mut Turn<'_>) -> bool {
        turn.begin_slice();
        let receives = self.polls.expire(turn);
        turn.begin_slice();
        let checks = self.checks.expire(turn);
        self.classic.expire(turn) && receives && checks
    }

    /// Something that was cold may be readable now.
    pub fn warmed(&mut self) {
        self.unfinished.warmed();
        self.polls.warmed();
        self.classic.warmed();
        self.expiry.iter_mut().for_each(|expiry| expiry.is_cold = false);
    }

    /// The log time at which `serve` or `expire` next has something to do on time, if no request comes before. The
    /// rest (check-backs, silent clients) is content with a call every 100 ms.
    pub fn next_wake_ms(&self) -> Option<u64> {
        let can_expire = self.expiry.as_ref().is_some_and(|expiry| !expiry.is_cold);
        let has_work_left = can_expire
            || self.trimming.is_some()
            || self.was_busy
            || self.takeover.is_some()
            || self.has_checks_left
            || self.presence.is_patrolling()
            || !self.takes_requests()
            || self.has_looks_left()
            || !self.unfinished.agenda.is_empty();
        let retry = has_work_left.then_some(0);
        let wakes =
            [self.polls.next_wake_ms(), self.classic.next_wake_ms(), self.next_timer_ms, retry];
        wakes.into_iter().flatten().min()
    }
}

/// Has the first few of these records fetched together.
pub(crate) fn prefetch(records: impl Iterator<Item = Location>, turn: &Turn<'_>) {
    let mut bytes = 0;
    for at in records.take(PREFETCHED_RECORDS) {
        turn.journal.prefetch(at);
        bytes += u64::from(at.length);
        if bytes >= PREFETCHED_BYTES {
            break;
        }
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        if halt == Halt::Cold { Self::Cold } else { Self::Tired }
    }
}

impl From<Cold> for Stop {
    fn from(_: Cold) -> Self {
        Self::Cold
    }
}
