//! On a standard queue, a tenant that floods it waits behind the others.

use crate::support::*;
use std::collections::BTreeMap;

fn on_standard(test: impl Fn(Rig)) {
    each_unsharded(|q| {
        if !q.is_fifo() {
            q.set(|c| c.visibility_timeout = HOUR);
            test(q);
        }
    });
}

fn flood(q: &Rig, tenant: &str, count: usize) {
    (0..count).for_each(|_| q.put(&format!("{tenant}:{tenant}")));
}

fn hold(q: &Rig, count: usize) -> Vec<Delivery> {
    (0..count).map(|_| q.take()).collect()
}

#[test]
fn tenants_keep_the_order_of_sending_while_none_is_noisy() {
    on_standard(|q| {
        q.put("A:a1 x B:b1 A:a2 y B:b2");
        let [a1, ..] = q.take_n::<3>();
        q.release(a1).unwrap();
        assert_eq!(q.words(), "a1 a2 y b2");
    });
}

#[test]
fn a_tenant_waits_behind_the_others_from_its_thirtieth_message_in_flight() {
    on_standard(|q| {
        flood(&q, "N", 100);
        q.put("Q:quiet plain");
        hold(&q, 29);
        assert_eq!(q.stats().noisy_groups, 0);
        assert_eq!(words(&q.take_n::<4>()), "N quiet plain N");
        assert_eq!(q.stats().noisy_groups, 1);
    });
}

#[test]
fn a_tenant_with_no_more_than_a_tenth_of_what_is_in_flight_is_quiet() {
    on_standard(|q| {
        (0..270).for_each(|_| q.put("plain"));
        flood(&q, "N", 40);
        q.put("late");
        hold(&q, 300);
        assert_eq!(q.stats().noisy_groups, 0);
        assert_eq!(words(&q.take_n::<3>()), "late N N");
        assert_eq!(q.stats().noisy_groups, 1);
    });
}

#[test]
fn noisy_tenants_are_served_fewest_in_flight_first() {
    on_standard(|q| {
        flood(&q, "A", 50);
        let mut held = hold(&q, 33);
        flood(&q, "B", 50);
        hold(&q, 30);
        assert_eq!(words(&q.take_n::<5>()), "B B B A B");
        q.delete_batch(held.drain(..2)).unwrap();
        assert_eq!(words(&q.take_n::<2>()), "A A");
    });
}

#[test]
fn a_noisy_tenant_is_quiet_again_once_its_backlog_is_used_up() {
    on_standard(|q| {
        flood(&q, "N", 31);
        hold(&q, 30).iter().for_each(|held| q.delete(held).unwrap());
        assert_eq!(q.stats().noisy_groups, 1);
        q.take();
        q.put("N:first second");
        assert_eq!(q.words(), "first second");
    });
}

#[test]
fn a_noisy_tenant_is_quiet_again_after_five_minutes_with_nothing_in_flight() {
    on_standard(|q| {
        flood(&q, "N", 40);
        let held = hold(&q, 30);
        q.pass(secs(600));
        held.iter().for_each(|held| q.delete(held).unwrap());
        q.put("plain");
        q.pass(secs(300) - TICK);
        assert_eq!(q.stats().noisy_groups, 1);
        q.pass(TICK);
        assert_eq!(q.take().text().unwrap(), "N");
    });
}

#[test]
fn statistics_show_the_quiet_tenants_apart() {
    on_standard(|q| {
        flood(&q, "N", 40);
        hold(&q, 30);
        q.pass(secs(7));
        q.put("Q:one two");
        q.send(Message::new("later").group("N").delay(HOUR / 4)).unwrap();
        q.take();
        q.pass(secs(2));
        let Stats { quiet, oldest_age, .. } = q.stats();
        assert_eq!((q.counts(), oldest_age), ([11, 31, 1], Some(secs(9))));
        assert_eq!([quiet.visible, quiet.in_flight, quiet.delayed], [1, 1, 0]);
        assert_eq!(quiet.oldest_age, Some(secs(2)));
    });
}

#[test]
fn a_long_poll_is_woken_for_a_noisy_tenants_message() {
    on_standard(|q| {
        flood(&q, "N", 30);
        hold(&q, 30);
        let poll = q.poll();
        q.put("N:more");
        assert_eq!(poll.finish().unwrap(), "more");
    });
}

/// The counts are updated at every change of state, so they must match a recount.
#[test]
fn random_histories_with_tenants_lose_nothing_and_keep_their_counts() {
    for seed in 0..10 {
        on_standard(|q| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let failed = q.failing_after(5);
            q.set(|c| c.visibility_timeout = secs(200));
            let (mut held, mut live, mut was_noisy) = (Vec::new(), BTreeMap::new(), false);
            for _ in 0..1500 {
                match rng.u8(..20) {
                    0..8 => {
                        let tenant = ["A", "A", "A", "A", "B", "B", "C", ""][rng.usize(..8)];
                        let mut message = Message::new("m").delay(secs(rng.u64(..4) / 3 * 50));
                        if !tenant.is_empty() {
                            message = message.group(tenant);
                        }
                        live.insert(q.send(message).unwrap().id(), tenant);
                    }
                    8..13 => held.extend(q.receive().unwrap()),
                    13..18 if held.len() > 100 => {
                        let delivery = held.swap_remove(rng.usize(..held.len()));
                        if rng.bool() {
                            q.delete(&delivery).unwrap();
                            live.remove(&delivery.id());
                        } else {
                            let _may_have_lapsed = q.release(&delivery);
                        }
                    }
                    _ => q.pass(secs(rng.u64(..3))),
                }
                let stats = q.stats();
                was_noisy |= stats.noisy_groups > 0;
                if stats.noisy_groups == 0 {
                    let Counts { visible, in_flight, delayed, oldest_age, .. } = stats.quiet;
                    assert_eq!(
                        ([visible, in_flight, delayed], oldest_age),
                        (q.counts(), stats.oldest_age)
                    );
                }
            }
            assert!(was_noisy, "seed {seed} never made a tenant noisy");
            q.pass(HOUR);
            for queue in [&q, &failed] {
                while let Some(delivery) = queue.receive().unwrap() {
                    if let Some(tenant) = live.remove(&delivery.id()) {
                        assert_eq!(delivery.group().unwrap_or(""), tenant);
                    }
                    queue.delete(delivery).unwrap();
                }
                let stats = queue.stats();
                assert_eq!((stats.noisy_groups, stats.quiet), (0, Counts::default()));
            }
            assert!(live.is_empty(), "seed {seed} lost {live:?}");
        });
    }
}

#[test]
fn the_five_minutes_count_from_when_the_last_timeout_ended() {
    on_standard(|q| {
        flood(&q, "N", 40);
        hold(&q, 30);
        q.put("plain");
        q.pass(HOUR + secs(299));
        assert_eq!(q.take().text().unwrap(), "plain");
        q.pass(secs(1));
        assert_eq!(q.stats().noisy_groups, 0);
    });
}
