//! A queue and its dead-letter queue, in each of the places where a worker can find them.

use crate::support::*;

#[derive(Clone, Copy)]
pub enum Place {
    Native,
    /// Through the SDK in this process, with faults on.
    #[cfg(feature = "aws-sdk")]
    Sdk,
    #[cfg(feature = "_test-deps")]
    Moto,
}

pub const MAX_RECEIVES: u32 = 3;
/// The visibility timeout of a test that outlasts it. A heartbeat has seconds to spare.
pub const TIMEOUT: Duration = secs(4);
/// That of the other tests, so that a busy machine does not cause a redelivery.
const LONG_TIMEOUT: Duration = secs(12);

pub struct Rig {
    pub jobs: Handle,
    pub failed: Handle,
}

pub struct Handle {
    pub source: Source,
    pub send: Box<dyn Fn(Message) -> MessageId + Send + Sync>,
    /// How many messages it holds, in any state.
    pub len: Box<dyn Fn() -> usize + Send + Sync>,
}

impl Place {
    pub fn standard(self) -> Rig {
        self.rig(false, LONG_TIMEOUT)
    }

    pub fn fifo(self) -> Rig {
        self.fifo_with_timeout(LONG_TIMEOUT)
    }

    pub fn fifo_with_timeout(self, timeout: Duration) -> Rig {
        self.rig(true, timeout)
    }

    fn rig(self, is_fifo: bool, timeout: Duration) -> Rig {
        let broker = Broker::new();
        let [jobs, failed] = ["jobs", "failed"].map(|name| -> AnyQueue {
            let fifo = broker.fifo_queue(format!("{name}.fifo")).dedup(Dedup::ByContent);
            if is_fifo {
                fifo.build().unwrap().into()
            } else {
                broker.queue(name).build().unwrap().into()
            }
        });
        jobs.configure(|config| config.visibility_timeout = timeout).unwrap();
        jobs.set_dead_letter_queue(&failed, MAX_RECEIVES).unwrap();
        match self {
            Self::Native => Rig { jobs: Handle::native(jobs), failed: Handle::native(failed) },
            #[cfg(feature = "aws-sdk")]
            Self::Sdk => {
                let sqs = sqs::Sqs::with_broker(broker);
                sqs.set_faults(Faults::usual(7)).unwrap();
                for action in [sqs::Action::ReceiveMessage, sqs::Action::DeleteMessageBatch] {
                    (0..3).for_each(|_| sqs.fail_next(action, sqs::Refusal::Throttled));
                }
                sqs.fail_next_entry(sqs::BatchAction::Delete, 0);
                sqs.fail_next_entry(sqs::BatchAction::ChangeVisibility, 0);
                let retries = aws_sdk_sqs::config::retry::RetryConfig::standard();
                let config =
                    sqs.config().to_builder().retry_config(retries.with_initial_backoff(ZERO));
                let client = aws_sdk_sqs::Client::from_conf(config.build());
                let [jobs, failed] = [jobs, failed].map(|queue| {
                    let remote = sqs::RemoteQueue::new(client.clone(), sqs.queue_url(queue.name()));
                    Handle::remote(remote, Handle::native(queue).len)
                });
                Rig { jobs, failed }
            }
            #[cfg(feature = "_test-deps")]
            Self::Moto => crate::moto::rig(is_fifo, timeout).0,
        }
    }
}

impl Handle {
    fn native(queue: AnyQueue) -> Self {
        let (sender, counted) = (queue.clone(), queue.clone());
        let len = move || counted.peek(usize::MAX).len();
        let send = move |message| sender.send_message(message).unwrap().id();
        Self { source: queue.into(), send: Box::new(send), len: Box::new(len) }
    }

    #[cfg(feature = "aws-sdk")]
    pub fn remote(queue: sqs::RemoteQueue, len: Box<dyn Fn() -> usize + Send + Sync>) -> Self {
        let source = Source::from(&queue);
        Self { source, send: Box::new(move |message| queue.send(message).unwrap().id()), len }
    }

    pub fn send(&self, message: impl Into<Message>) -> MessageId {
        (self.send)(message.into())
    }

    pub fn worker(&self) -> WorkerBuilder {
        Worker::builder(&self.source).backoff(ZERO)
    }

    #[track_caller]
    pub fn wait_empty(&self) {
        eventually(|| (self.len)() == 0);
    }

    /// Consumes the queue.
    pub fn drain(&self) -> Vec<Job> {
        let (log, handler_log) = Log::pair();
        let note = move |job: &Job| {
            handler_log.push(job.clone());
            Ok(())
        };
        let worker = self.worker().spawn(note).unwrap();
        self.wait_empty();
        worker.shutdown(PATIENCE);
        log.all()
    }
}
