//! Message move tasks: the actions that start, list and cancel them, and the rate-limited moving.
//!
//! Every call first moves the messages that are due, so what a test sees depends only on the clock.
//! A background task does the same between calls, for long polls and native handles.

use super::{Call, Input, Service};
use crate::broker::Broker;
use crate::error::Error;
use crate::queue::AnyQueue;
use crate::sqs::protocol::error::{
    ApiError, INVALID_PARAMETER, NO_SUCH_QUEUE, NOT_FOUND, OVER_LIMIT, Result, invalid, required,
};
use crate::sqs::protocol::{Int, Object, Reply, to_text};
use crate::sqs::server::metadata::{
    AccountState, MoveStatus, MoveTask, QueueMetadata, elapsed, since_epoch,
};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize};
use std::time::{Duration, SystemTime};
use uuid::Uuid;

/// The number of tasks kept per queue, which is the most that can be listed.
const TASK_HISTORY: usize = 10;

/// The maximum number of active tasks in an account.
const MAX_ACTIVE: usize = 100;

/// The maximum and default rate, in messages per second.
const MAX_RATE: u32 = 500;

const MAX_DURATION: Duration = Duration::from_secs(36 * 3600);

/// How long a cancelled task takes to stop, unless it is listed first.
const CANCEL_DELAY: Duration = Duration::from_secs(1);

const TICK: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskHandle {
    task_id: String,
    source_arn: String,
}

impl TaskHandle {
    fn encode(task: &MoveTask, source_arn: &str) -> String {
        let handle = Self { task_id: task.id.clone(), source_arn: source_arn.into() };
        BASE64_STANDARD.encode(to_text(&handle))
    }

    fn decode(text: &str) -> Option<Self> {
        let Object(handle) = serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok()?;
        Some(handle)
    }
}

fn not_found(parameter: &str) -> ApiError {
    NOT_FOUND.with(format!(
        "The resource that you specified for the {parameter} parameter doesn't exist."
    ))
}

fn source<'a>(call: &'a Call<'_>) -> Result<&'a AnyQueue> {
    call.queue.as_ref().ok_or_else(|| not_found("SourceArn"))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct StartMessageMoveTask {
    source_arn: Option<String>,
    destination_arn: Option<String>,
    max_number_of_messages_per_second: Option<Int>,
}

impl Input for StartMessageMoveTask {
    fn queue_name(&self, service: &Service) -> Option<&str> {
        service.address.queue_in_arn(self.source_arn.as_ref()?)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct StartedTask {
    task_handle: String,
}

impl StartMessageMoveTask {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let service = call.service;
        let source_arn = required(self.source_arn.as_ref(), "SourceArn")?;
        let source = source(call)?;
        let task = self.new_task(service, source)?;

        let mut move_sources = service.account().move_sources.lock();
        move_sources.retain(|queue| QueueMetadata::of(queue).active_task().is_some());
        if move_sources.contains(source) {
            return Err(INVALID_PARAMETER.with(
                "There is already a task running. Only one active task is allowed for a source \
                 queue arn at a given time.",
            ));
        }
        if move_sources.len() >= MAX_ACTIVE {
            return Err(OVER_LIMIT.with("An account can have at most 100 active move tasks."));
        }
        let (handle, id) = (TaskHandle::encode(&task, source_arn), task.id.clone());
        let mut metadata = QueueMetadata::of(source);
        metadata.move_tasks.push_front(task);
        metadata.move_tasks.truncate(TASK_HISTORY);
        move_sources.push(source.clone());
        drop((metadata, move_sources));

        advance_all(&service.broker);
        spawn_ticker(service.broker.clone(), source.clone(), id);
        Ok(call.reply(&StartedTask { task_handle: handle }))
    }

    fn new_task(&self, service: &Service, source: &AnyQueue) -> Result<MoveTask> {
        if service.broker.registry().dead_letter_sources(source, "", 1).is_empty() {
            return Err(
                INVALID_PARAMETER.with("Source queue must be configured as a Dead Letter Queue.")
            );
        }
        let destination = self.destination_arn.as_deref().filter(|arn| !arn.is_empty());
        let destination =
            destination.map(|arn| destination_name(service, source, arn)).transpose()?;
        let rate = self.max_number_of_messages_per_second.map(|rate| {
            rate.up_to(MAX_RATE as usize).map(|rate| rate as u32).ok_or_else(|| {
                INVALID_PARAMETER.with(
                    "Value for parameter MaxNumberOfMessagesPerSecond is invalid. Reason: You \
                     must enter a number that's between 1 and 500.",
                )
            })
        });
        let (rate, now, stats) = (rate.transpose()?, service.now(), source.stats());
        Ok(MoveTask {
            id: Uuid::new_v4().to_string(),
            status: MoveStatus::Running,
            destination,
            rate,
            started_at: now,
            paced_until: pace_from(now, rate),
            moved: 0,
            to_move: stats.visible,
            max_moves: stats.total(),
        })
    }
}

fn destination_name(service: &Service, source: &AnyQueue, arn: &str) -> Result<String> {
    let destination = service.address.queue_in_arn(arn).and_then(|name| service.broker.get(name));
    let destination = destination.ok_or_else(|| not_found("DestinationArn"))?;
    source.can_redrive_to(&destination).map_err(|_| {
        invalid("DestinationArn", arn, "Must be another queue of the same type as the source.")
    })?;
    Ok(destination.name().into())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ListMessageMoveTasks {
    source_arn: Option<String>,
    max_results: Option<Int>,
}

impl Input for ListMessageMoveTasks {
    fn queue_name(&self, service: &Service) -> Option<&str> {
        service.address.queue_in_arn(self.source_arn.as_ref()?)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TaskList<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    results: Vec<ListedTask<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ListedTask<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    task_handle: Option<String>,
    status: &'static str,
    source_arn: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    destination_arn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_number_of_messages_per_second: Option<u32>,
    approximate_number_of_messages_moved: usize,
    approximate_number_of_messages_to_move: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_reason: Option<&'a str>,
    started_timestamp: u128,
}

impl<'a> ListedTask<'a> {
    fn new(service: &Service, task: &'a MoveTask, source_arn: &'a str) -> Self {
        let (status, failure_reason) = match &task.status {
            MoveStatus::Running => ("RUNNING", None),
            MoveStatus::Cancelling { .. } => ("CANCELLING", None),
            MoveStatus::Cancelled => ("CANCELLED", None),
            MoveStatus::Completed => ("COMPLETED", None),
            MoveStatus::Failed { reason } => ("FAILED", Some(&**reason)),
        };
        let is_running = task.status == MoveStatus::Running;
        Self {
            task_handle: is_running.then(|| TaskHandle::encode(task, source_arn)),
            status,
            source_arn,
            destination_arn: task.destination.as_ref().map(|name| service.address.arn(name)),
            max_number_of_messages_per_second: task.rate,
            approximate_number_of_messages_moved: task.moved,
            approximate_number_of_messages_to_move: task.to_move,
            failure_reason,
            started_timestamp: since_epoch(task.started_at).as_millis(),
        }
    }
}

impl ListMessageMoveTasks {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let source_arn = required(self.source_arn, "SourceArn")?;
        let source = source(call)?;
        let max = self.max_results.unwrap_or(Int(1));
        let max = max
            .up_to(TASK_HISTORY)
            .ok_or_else(|| invalid("MaxResults", max, "Must be between 1 and 10, if provided."))?;

        let _guard = call.service.account().move_sources.lock();
        let tasks = &mut QueueMetadata::of(source).move_tasks;
        let list = |task| ListedTask::new(call.service, task, &source_arn);
        let results = tasks.iter().take(max).map(list).collect();
        let reply = call.reply(&TaskList { results });
        // Finish a cancellation once it is listed, so that polling ends even on a paused clock.
        if let Some(MoveTask { status: status @ MoveStatus::Cancelling { .. }, .. }) =
            tasks.front_mut()
        {
            *status = MoveStatus::Cancelled;
        }
        Ok(reply)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct CancelMessageMoveTask {
    task_handle: Option<TaskHandleParam>,
}

/// A `TaskHandle` parameter. Holds `None` if it is malformed.
struct TaskHandleParam(Option<TaskHandle>);

impl<'de> Deserialize<'de> for TaskHandleParam {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Ok(Self(TaskHandle::decode(&String::deserialize(deserializer)?)))
    }
}

impl Input for CancelMessageMoveTask {
    fn queue_name(&self, service: &Service) -> Option<&str> {
        service.address.queue_in_arn(&self.task_handle.as_ref()?.0.as_ref()?.source_arn)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct CancelledTask {
    approximate_number_of_messages_moved: usize,
}

impl CancelMessageMoveTask {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let TaskHandleParam(handle) = required(self.task_handle, "TaskHandle")?;
        let handle = handle
            .ok_or_else(|| INVALID_PARAMETER.with("Value for parameter TaskHandle is invalid."))?;
        let (source, since) = (source(call)?, call.service.now());

        let _guard = call.service.account().move_sources.lock();
        let mut metadata = QueueMetadata::of(source);
        let task = metadata.move_tasks.iter_mut().find(|task| task.id == handle.task_id);
        let task = task.ok_or_else(|| NOT_FOUND.with("Task does not exist."))?;
        if task.status != MoveStatus::Running {
            return Err(INVALID_PARAMETER.with("Only active tasks can be cancelled."));
        }
        task.status = MoveStatus::Cancelling { since };
        Ok(call.reply(&CancelledTask { approximate_number_of_messages_moved: task.moved }))
    }
}

/// Advances every active task, moving the messages that are due.
pub(crate) fn advance_all(broker: &Broker) {
    let mut move_sources = AccountState::of(broker).move_sources.lock();
    move_sources.retain(|source| {
        let Some(mut task) = QueueMetadata::of(source).move_tasks.front().cloned() else {
            return false;
        };
        task.advance(broker, source, broker.clock().now());
        let is_active = task.status.is_active();
        QueueMetadata::of(source).move_tasks[0] = task;
        is_active
    });
}

/// Restores state after a durable broker is reopened: its active tasks, and each queue's throughput
/// mode, which the engine does not store.
pub(crate) fn resume(broker: &Broker) {
    // A read-only store shows its tasks as they were stored.
    let can_move = broker.registry().check_writable().is_ok();
    let mut move_sources = AccountState::of(broker).move_sources.lock();
    for source in broker.list("").into_iter().filter_map(|name| broker.get(name)) {
        let mut metadata = QueueMetadata::of(&source);
        source.set_high_throughput(metadata.attributes.throughput_per_group);
        if can_move && !move_sources.contains(&source) && metadata.active_task().is_some() {
            let task = &mut metadata.move_tasks[0];
            task.paced_until = broker.clock().now();
            spawn_ticker(broker.clone(), source.clone(), task.id.clone());
            move_sources.push(source.clone());
        }
    }
}

/// Spawns a tokio task that advances the move task `id` until it ends. Does nothing outside a
/// runtime.
fn spawn_ticker(broker: Broker, source: AnyQueue, id: String) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    let is_active =
        move || QueueMetadata::of(&source).active_task().is_some_and(|task| task.id == id);
    runtime.spawn(async move {
        while is_active() {
            broker.clock().sleep_async(TICK).await;
            advance_all(&broker);
        }
    });
}

impl MoveTask {
    fn advance(&mut self, broker: &Broker, source: &AnyQueue, now: SystemTime) {
        match self.status {
            MoveStatus::Running => self.status = self.run(broker, source, now),
            MoveStatus::Cancelling { since } if elapsed(since, now) >= CANCEL_DELAY => {
                self.status = MoveStatus::Cancelled;
            }
            _ => {}
        }
    }

    fn run(&mut self, broker: &Broker, source: &AnyQueue, now: SystemTime) -> MoveStatus {
        let failed = |reason: &str| MoveStatus::Failed { reason: reason.into() };
        let destination = match self.destination.as_ref().map(|name| broker.get(name)) {
            Some(None) => return failed(NO_SUCH_QUEUE.code),
            destination => destination.flatten(),
        };
        let interval = Duration::from_secs(1) / self.rate.unwrap_or(MAX_RATE);
        let deadline = self.started_at + MAX_DURATION;
        while self.moved < self.max_moves && self.paced_until + interval <= now.min(deadline) {
            match source.redrive_next(destination.as_ref()) {
                Ok(true) => {
                    self.moved += 1;
                    self.paced_until += interval;
                }
                Ok(false) if !source.is_fifo() => return MoveStatus::Completed,
                // Time spent waiting for a locked group or for capacity earns no rate budget.
                Ok(false) | Err(Error::Full { .. }) => {
                    self.paced_until = pace_from(now, self.rate);
                    break;
                }
                Err(error) if error.is_temporary_store_error() => {
                    self.paced_until = pace_from(now, self.rate);
                    break;
                }
                Err(Error::NoDestination { .. }) => {
                    return failed("CouldNotDetermineMessageSource");
                }
                Err(Error::QueueDeleted { .. }) => return failed(NO_SUCH_QUEUE.code),
                Err(error) => return failed(&error.to_string()),
            }
        }
        let stats = source.stats();
        if self.moved == self.max_moves || stats.visible + stats.in_flight == 0 {
            MoveStatus::Completed
        } else if now < deadline {
            MoveStatus::Running
        } else {
            failed("TaskTimedOut")
        }
    }
}

/// Returns the time from which a task's rate budget accrues. A task with no explicit rate starts
/// with one second of budget.
fn pace_from(now: SystemTime, rate: Option<u32>) -> SystemTime {
    now.checked_sub(Duration::from_secs(rate.is_none().into())).unwrap_or(now)
}
