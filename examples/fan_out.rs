//! One upload, fanned out to three transcoding queues that each have their own workers.
//!
//! The video is too large for a queue, so it is written once to a directory. All three queues
//! point at that file, and the last worker to finish frees it.
//!
//! `cargo run --example fan_out`

use inqueue::{
    DirectoryStore, Failure, Job, Message, Payloads, Queue, Subscription, Topic, Worker,
};
use std::error::Error;
use std::fs;

/// Stands in for a codec: it keeps one byte in every `step`.
fn transcode(job: &Job, format: &str, step: usize) -> Result<(), Failure> {
    let name = job.attribute("name").and_then(|name| name.as_str());
    let name = name.ok_or_else(|| Failure::permanent("the upload has no name"))?;
    let output: Vec<u8> = job.body().iter().copied().step_by(step).collect();
    println!("{format:>5}: {name}, from {} to {} bytes", job.body().len(), output.len());
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let payloads = Payloads::new(DirectoryStore::open(&dir)?);
    let uploads = Topic::new("uploads")?;

    let mut formats = Vec::new();
    for (format, step) in [("1080p", 2), ("720p", 4), ("480p", 8)] {
        let queue = payloads.attach(Queue::new(format!("transcode-{format}"))?);
        uploads.subscribe(Subscription::new(&queue).attribute("type", ["video"]))?;
        formats.push((queue, format, step));
    }

    for (name, kind) in [("cat.mp4", "video"), ("cat.pdf", "document")] {
        let upload = Message::new(vec![7; 8_000_000]).attribute("name", name);
        let published = uploads.publish(upload.attribute("type", kind))?;
        println!("{name} went to {} queues", published.delivered());
    }
    let files = || fs::read_dir(&dir).map(Iterator::count);
    println!("files in the store: {}", files()?);

    let mut workers = Vec::new();
    for (queue, format, step) in formats {
        let pool = Worker::builder(&queue).concurrency(2);
        workers.push(pool.spawn(move |job| transcode(job, format, step))?);
        queue.queue().close();
    }
    for worker in workers {
        assert_eq!(worker.join()?.succeeded, 1);
    }
    println!("files in the store: {}", files()?);
    assert_eq!(files()?, 0);
    Ok(())
}
