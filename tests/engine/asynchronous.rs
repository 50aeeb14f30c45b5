//! Async calls: their results, their cancellation, and their clocks.

use crate::support::*;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;
use tokio::time::{Instant as RuntimeInstant, timeout};
use tokio_stream::StreamExt;

/// A future that a test polls by hand.
struct Probe<F> {
    future: Pin<Box<F>>,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl<F: Future> Probe<F> {
    #[track_caller]
    fn pending(future: F) -> Self {
        let mut probe = Self { future: Box::pin(future), wakes: Arc::default() };
        assert!(probe.poll().is_pending());
        probe
    }

    fn poll(&mut self) -> Poll<F::Output> {
        self.wakes.0.store(0, Relaxed);
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.wakes.clone())))
    }

    fn is_woken(&self) -> bool {
        self.wakes.0.load(Relaxed) > 0
    }

    /// Polls whenever it is woken, by any thread, until it is ready.
    #[track_caller]
    fn finish_later(mut self) -> F::Output {
        let start = Instant::now();
        loop {
            if self.is_woken()
                && let Poll::Ready(output) = self.poll()
            {
                return output;
            }
            assert!(start.elapsed() < LONG / 2, "the future should have been woken");
            std::thread::sleep(millis(1));
        }
    }

    #[track_caller]
    fn finish(mut self) -> F::Output {
        assert!(self.is_woken(), "the future should have been woken");
        let Poll::Ready(output) = self.poll() else { panic!("the future should be ready") };
        output
    }
}

fn on_tokio_time() -> Queue {
    Queue::builder("jobs").clock(Clock::tokio()).build().unwrap()
}

#[test]
fn a_woken_future_that_is_dropped_passes_its_message_on() {
    each_queue(|q| {
        let first = Probe::pending(q.receive_wait_async(LONG));
        let second = Probe::pending(q.receive_batch_async(ReceiveOptions::max(5).wait(LONG)));
        q.put("a");
        assert!(first.is_woken());
        drop(first);
        let batch = second.finish().unwrap();
        assert_eq!((words(&batch), batch[0].receive_count()), ("a".into(), 1));
    });
}

#[test]
fn each_message_wakes_another_future_though_the_first_is_never_polled() {
    each_queue(|q| {
        let [_stalled, second] = [(); 2].map(|()| Probe::pending(q.receive_wait_async(LONG)));
        q.put("A:a B:b");
        assert!(second.finish().unwrap().is_some());
    });
}

#[test]
fn a_dropped_future_passes_its_wake_up_to_a_blocked_thread() {
    each_queue(|q| {
        let future = Probe::pending(q.receive_wait_async(LONG));
        let thread = q.poll();
        q.put("a");
        drop(future);
        assert_eq!(thread.finish().unwrap(), "a");
    });
}

#[test]
fn a_stream_that_is_left_unpolled_holds_up_nobody() {
    each_queue(|q| {
        let mut stream = q.stream();
        drop(Probe::pending(stream.next()));
        let receive = Probe::pending(q.receive_wait_async(LONG));
        q.put("a");
        assert_eq!(receive.finish().unwrap().unwrap().receive_count(), 1);
        let next = Probe::pending(stream.next());
        q.put("H:b");
        assert_eq!(next.finish().unwrap().unwrap().text().unwrap(), "b");
    });
}

#[test]
fn a_dropped_send_stores_nothing_and_passes_its_room_on() {
    let q = Queue::builder("jobs").capacity(1).build().unwrap();
    q.send("a").unwrap();
    let first = Probe::pending(q.send_wait_async("b", LONG));
    let second = Probe::pending(q.send_wait_async("c", LONG));
    q.delete(q.receive().unwrap().unwrap()).unwrap();
    drop(first);
    second.finish().unwrap();
    assert_eq!(words(&q.receive_batch(10).unwrap()), "c");
}

#[test]
fn advancing_a_manual_clock_ends_delays_and_waits() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(2));
        q.put("a");
        let receive = Probe::pending(q.receive_wait_async(LONG));
        q.pass(secs(2));
        assert!(receive.finish().unwrap().is_some());
        let receive = Probe::pending(q.receive_wait_async(LONG));
        q.pass(LONG);
        assert!(receive.finish().unwrap().is_none());
        assert_eq!(q.stats().empty_receives, 1);
    });
}

#[test]
fn draining_and_closing_wake_futures() {
    each_queue(|q| {
        let delivery = q.hold("a");
        q.close();
        let mut stream = q.stream();
        let (drained, next) =
            (Probe::pending(q.wait_drained_async(LONG)), Probe::pending(stream.next()));
        let receive = Probe::pending(q.receive_wait_async(LONG));
        q.delete(delivery).unwrap();
        assert!(drained.finish() && next.finish().is_none());
        refused!(receive.finish(), Error::Closed { .. });
    });
}

#[test]
fn a_cancelled_poll_swallows_a_message_only_under_that_fault_and_within_its_wait() {
    each_queue(|q| {
        let cancel_then_send = |pause, word| {
            drop(Probe::pending(q.receive_wait_async(LONG)));
            q.pass(pause);
            q.put(word);
            q.words()
        };
        assert_eq!(cancel_then_send(ZERO, "A:a"), "a");
        q.purge().unwrap();
        q.set_faults(Faults::seeded(1).swallowed_polls(1.0)).unwrap();
        assert_eq!(cancel_then_send(LONG, "B:b"), "b");
        q.purge().unwrap();
        assert_eq!(cancel_then_send(LONG - TICK, "C:c"), "");
        q.put("D:d");
        q.delete(q.take()).unwrap();
        q.pass(TIMEOUT);
        assert_eq!(q.take().receive_count(), 2);
    });
}

#[tokio::test(start_paused = true)]
async fn the_tokio_clock_skips_polls_delays_and_timeouts_exactly() {
    let (q, start) = (on_tokio_time(), RuntimeInstant::now());
    assert!(q.receive_wait_async(LONG).await.unwrap().is_none());
    assert_eq!(start.elapsed(), LONG);

    q.configure(|c| c.visibility_timeout = 12 * HOUR).unwrap();
    q.send_async(Message::new("a").delay(secs(5))).await.unwrap();
    let first = q.receive_wait_async(LONG).await.unwrap().unwrap();
    assert_eq!(first.first_received_at(), first.sent_at() + secs(5));

    assert_eq!(q.stream().next().await.unwrap().unwrap().receive_count(), 2);
    assert_eq!(start.elapsed(), LONG + secs(5) + 12 * HOUR);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_timer_passes_on_when_its_owner_is_dropped() {
    let (q, start) = (on_tokio_time(), RuntimeInstant::now());
    q.send(Message::new("a").delay(secs(5))).unwrap();
    let (timer_owner, other) =
        tokio::join!(timeout(secs(1), q.receive_wait_async(LONG)), q.receive_wait_async(LONG));
    assert!(timer_owner.is_err() && other.unwrap().is_some());
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn other_threads_see_the_paused_time() {
    let q = on_tokio_time();
    q.send(Message::new("a").delay(secs(900))).unwrap();
    tokio::time::advance(secs(900)).await;
    assert!(Task::start(move || q.receive()).finish().unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn under_a_paused_runtime_no_clock_holds_up_an_empty_poll() {
    for clock in [Clock::system(), ManualClock::new().into()] {
        let q = Queue::builder("jobs").clock(clock).limits(Limits::Relaxed).build().unwrap();
        assert!(q.receive_wait_async(DAY).await.unwrap().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_paused_runtime_a_system_deadline_is_slept_for_without_spinning() {
    let (q, start) = (Queue::new("jobs").unwrap(), Instant::now());
    q.send(Message::new("a").delay(millis(50))).unwrap();
    let (mut stream, mut polls) = (q.stream(), 0);
    let next = std::future::poll_fn(|cx| {
        polls += 1;
        tokio_stream::Stream::poll_next(Pin::new(&mut stream), cx)
    });
    assert!(next.await.unwrap().is_ok());
    assert!(start.elapsed() >= millis(50) && polls < 10, "polled {polls} times");
}

#[tokio::test(start_paused = true)]
async fn an_endless_wait_has_no_deadline() {
    let q = Queue::builder("jobs").clock(Clock::tokio()).limits(Limits::Relaxed).build().unwrap();
    assert!(timeout(300 * DAY, q.receive_wait_async(Duration::MAX)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_send_that_finds_no_room_in_time_hands_its_message_back() {
    let q = FifoQueue::builder("jobs.fifo").dedup(Dedup::Off).capacity(2).build().unwrap();
    q.send_batch_async([("G", "a"), ("G", "b")]).await.unwrap();
    let Err(Error::Full { messages, .. }) = q.send_wait_async("G", "c", LONG).await else {
        panic!("the queue should be full");
    };
    assert_eq!(messages[0].body(), "c");
}

#[tokio::test]
async fn a_loop_that_is_always_ready_still_lets_other_tasks_run() {
    let q = Queue::new("jobs").unwrap();
    let sender = q.clone();
    tokio::spawn(async move { sender.send_async("a").await });
    while q.receive_wait_async(ZERO).await.unwrap().is_none() {}
    assert_eq!(q.stats().received, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_keep_cancelling_lose_and_repeat_nothing() {
    let q = Queue::builder("jobs").capacity(8).visibility_timeout(HOUR).build().unwrap();
    let consumer = |q: Queue| async move {
        let mut seen = Vec::new();
        loop {
            tokio::select! {
                outcome = q.receive_wait_async(LONG) => match outcome {
                    Ok(delivery) => seen.extend(delivery.inspect(|d| q.delete(d).unwrap())),
                    Err(_) => return seen,
                },
                () = tokio::task::yield_now() => {}
            }
        }
    };
    let consumers = [(); 4].map(|()| tokio::spawn(consumer(q.clone())));
    for n in 0..5000 {
        q.send_wait_async(Message::json(&n).unwrap(), PATIENCE).await.unwrap();
    }
    q.close();
    let mut seen = Vec::new();
    for consumer in consumers {
        seen.extend(consumer.await.unwrap().iter().map(|d| d.json::<u32>().unwrap()));
    }
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..5000));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_messages_timeout_is_not_slept_for() {
    let builder = Queue::builder("jobs").limits(Limits::Relaxed).visibility_timeout(HOUR);
    let q = builder.build().unwrap();
    q.send("a").unwrap();
    q.delete(q.receive().unwrap().unwrap()).unwrap();
    assert!(q.receive_wait_async(DAY).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_blocked_thread_does_not_keep_a_task_from_its_deadline() {
    let (q, start) = (on_tokio_time(), RuntimeInstant::now());
    q.send(Message::new("a").delay(secs(3))).unwrap();
    let other = q.clone();
    let thread = Task::start(move || other.receive_wait(LONG));
    std::thread::yield_now();
    assert!(q.receive_wait_async(LONG).await.unwrap().is_some() || q.stats().in_flight == 1);
    assert!(start.elapsed() == secs(3) || thread.finish().unwrap().is_some());
    q.shutdown();
}

#[test]
fn a_wait_ends_though_its_clock_stands_still_in_another_runtime() {
    let runtime = |paused| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(paused).build().unwrap()
    };
    let paused = runtime(true);
    let q = paused.block_on(async { on_tokio_time() });
    q.send(Message::new("a").delay(millis(5))).unwrap();
    assert!(runtime(false).block_on(q.receive_wait_async(millis(20))).unwrap().is_none());

    drop(paused);
    assert!(runtime(false).block_on(q.receive_wait_async(LONG)).unwrap().is_some());
}

#[test]
fn a_future_that_is_kept_but_not_polled_loses_its_wake_up() {
    each_queue(|q| {
        let _stalled = [(); 100].map(|()| Probe::pending(q.receive_wait_async(LONG)));
        let live = Probe::pending(q.receive_wait_async(LONG));
        q.put("a");
        assert_eq!(live.finish_later().unwrap().unwrap().receive_count(), 1);
    });
}

#[test]
fn a_send_that_is_kept_but_not_polled_loses_its_room() {
    let q = Queue::builder("jobs").capacity(1).build().unwrap();
    q.send("a").unwrap();
    let [_stalled, live] = ["b", "c"].map(|body| Probe::pending(q.send_wait_async(body, LONG)));
    q.purge().unwrap();
    live.finish_later().unwrap();
    assert_eq!(words(&q.receive_batch(10).unwrap()), "c");
}

#[test]
fn a_future_that_is_kept_but_not_polled_hides_no_deadline() {
    for send_first in [true, false] {
        let q = Queue::new("jobs").unwrap();
        let send = || q.send(Message::new("a").delay(millis(300))).unwrap();
        send_first.then(send);
        let [_before, live, _after] = [(); 3].map(|()| Probe::pending(q.receive_wait_async(LONG)));
        (!send_first).then(send);
        assert!(live.finish_later().unwrap().is_some());
    }
}

#[test]
fn many_unpolled_streams_hold_up_nobody() {
    let q = Queue::new("jobs").unwrap();
    let mut streams = [(); 1000].map(|()| q.stream());
    let mut probes = Vec::from_iter(streams.iter_mut().map(|it| Probe::pending(it.next())));
    q.send("a").unwrap();
    assert!(probes.swap_remove(900).finish_later().unwrap().is_ok());
}

#[tokio::test]
async fn a_message_wakes_few_of_many_idle_streams() {
    const STREAMS: usize = 2000;
    const MESSAGES: usize = 200;
    let (q, polls) = (Queue::new("jobs").unwrap(), Arc::new(AtomicUsize::new(0)));
    for _ in 0..STREAMS {
        let (q, polls, mut stream) = (q.clone(), polls.clone(), q.stream());
        tokio::spawn(async move {
            let mut poll_next = |cx: &mut Context<'_>| {
                polls.fetch_add(1, Relaxed);
                tokio_stream::Stream::poll_next(Pin::new(&mut stream), cx)
            };
            while let Some(job) = std::future::poll_fn(&mut poll_next).await {
                q.delete(job.unwrap()).unwrap();
            }
        });
    }
    while polls.load(Relaxed) < STREAMS {
        tokio::task::yield_now().await;
    }
    for _ in 0..MESSAGES {
        q.send("a").unwrap();
        assert!(q.wait_drained_async(LONG).await);
    }
    let each = (polls.load(Relaxed) - STREAMS) / MESSAGES;
    assert!(each < 10, "{each} polls for each message");
}

/// It runs itself again in a process whose threads ask for more stack than any system has.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn a_wait_that_cannot_start_the_timer_thread_fails() {
    if std::thread::Builder::new().spawn(|| ()).is_ok() {
        let name = "asynchronous::a_wait_that_cannot_start_the_timer_thread_fails";
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", name, "--test-threads=1"]);
        let output = child.env("RUST_MIN_STACK", (1u64 << 60).to_string()).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return;
    }
    let q = Queue::new("jobs").unwrap();
    let mut cx = Context::from_waker(Waker::noop());
    let outcome = std::pin::pin!(q.receive_wait_async(LONG)).poll(&mut cx);
    assert!(matches!(outcome, Poll::Ready(Err(Error::Spawn(_)))));

    // Inside a runtime a wait needs no thread. With no watchdog, a message wakes every waiter.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let inside = runtime.enter();
    let [stalled, live] = [(); 2].map(|()| Probe::pending(q.receive_wait_async(LONG)));
    q.send("a").unwrap();
    assert!(live.finish().unwrap().is_some());
    drop((stalled, inside));

    // This one has no error to return, so it waits out its time.
    let start = Instant::now();
    assert!(!Probe::pending(q.wait_drained_async(millis(200))).finish_later());
    assert!(start.elapsed() >= millis(200));
}
