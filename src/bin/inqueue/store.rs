//! Opening a store to look at it or, with the operator's consent, to change it.

use crate::key_file::KeyFile;
use crate::output::{self, Format};
use crate::{Result, escape, progress};
use inqueue::{AnyQueue, Broker, BrokerBuilder};
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

const MANIFEST: &str = "inqueue.manifest";

/// The arguments of every command that works on a store.
#[derive(clap::Args)]
pub struct StoreArguments {
    /// The store's directory
    dir: PathBuf,

    #[command(flatten)]
    key_file: KeyFile,

    #[command(flatten)]
    pub format: Format,
}

impl StoreArguments {
    pub fn store(&self) -> Result<Store> {
        Store::new(&self.dir, &self.key_file)
    }
}

/// The argument of every command that changes a store.
#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    fn ask(self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            output::note(question);
            return Err("there is no terminal to confirm this on; to go ahead, add --yes".into());
        }
        // A question that could not be shown has not been answered, even if the pipe is closed.
        write!(io::stderr(), "{} [y/N] ", escape::line(question)).map_err(|it| it.to_string())?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err("cancelled; nothing was changed".into()),
        }
    }
}

/// A store's directory, and its key.
pub struct Store {
    dir: PathBuf,
    builder: BrokerBuilder,
}

impl Store {
    pub fn new(dir: &Path, key_file: &KeyFile) -> Result<Self> {
        if dir.is_file() {
            return Err(format!("{} is a file; name the store's directory", dir.display()).into());
        }
        Ok(Self { dir: dir.into(), builder: key_file.builder()? })
    }

    /// Opens the store for writing, or creates it if there is none.
    pub fn open(self, consent: Consent) -> Result<Broker> {
        if self.dir.join(MANIFEST).exists() {
            self.authorize(consent, None)?;
        }
        Ok(self.builder.open(&self.dir)?)
    }

    /// Opens the store without changing any file.
    pub fn read(&self) -> inqueue::Result<Broker> {
        progress::spinner("opening the store", || self.builder.clone().open_read_only(&self.dir))
    }

    pub fn verify(&self) -> inqueue::Result<()> {
        progress::spinner("checking the store", || self.builder.clone().verify(&self.dir))
    }

    pub fn salvage(&self) -> inqueue::Result<inqueue::Salvage> {
        progress::spinner("salvaging the store", || self.builder.clone().salvage(&self.dir))
    }

    /// Replaces `reader` with a broker that can write, runs `change` on it, and syncs the store.
    ///
    /// Opening for writing changes files, so a command first checks its arguments and gets consent
    /// with a reader. The reader's lock keeps the store as it was while the question is open.
    pub fn change<T>(
        &self,
        reader: Broker,
        change: impl FnOnce(&Broker) -> Result<T>,
    ) -> Result<T> {
        reader.close()?;
        let open = || self.builder.clone().open_existing(&self.dir);
        let broker = progress::spinner("opening the store", open)?;
        let outcome = change(&broker);
        progress::spinner("closing the store", || broker.close())?;
        outcome
    }

    /// Checks that the store may be changed. It asks `question`, if there is one, and also asks
    /// before converting the store's format.
    pub fn authorize(&self, consent: Consent, question: Option<String>) -> Result<()> {
        #[cfg(unix)]
        self.check_owner()?;
        let conversion = self.is_version_1()?.then(|| {
            "Convert the store to format version 2, which programs built on inqueue 0.1 cannot open?"
                .to_owned()
        });
        question.into_iter().chain(conversion).try_for_each(|question| consent.ask(&question))
    }

    /// Only format version 1 names its files `*.segment`.
    fn is_version_1(&self) -> io::Result<bool> {
        let mut paths = fs::read_dir(&self.dir)?.flatten().map(|entry| entry.path());
        Ok(paths.any(|path| path.extension().is_some_and(|it| it == "segment")))
    }

    /// A store's files are private to their owner, so any that root added to another user's store
    /// would lock that user out.
    #[cfg(unix)]
    fn check_owner(&self) -> Result<()> {
        use std::os::unix::fs::MetadataExt;
        let manifest = fs::metadata(self.dir.join(MANIFEST));
        let owner = manifest.or_else(|_| fs::metadata(&self.dir))?.uid();
        if owner != 0 && rustix::process::geteuid().is_root() {
            return Err(format!(
                "the store in {} belongs to user {owner}, who could not open the files that root \
                 would add; run this as that user, as with `sudo -u '#{owner}'`",
                self.dir.display()
            )
            .into());
        }
        Ok(())
    }
}

/// Returns the queue with this name, or an error that suggests the closest one.
pub fn queue(broker: &Broker, name: &str) -> Result<AnyQueue> {
    let name = name.trim();
    broker.get(name).ok_or_else(|| {
        let likeness = |it: &str| strsim::jaro_winkler(&it.to_lowercase(), &name.to_lowercase());
        let similar = broker.list("").into_iter().filter(|it| likeness(it) > 0.8);
        let advice = match similar.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(closest) => format!("did you mean {closest:?}?"),
            None => "`inqueue list` shows the names".into(),
        };
        format!("there is no queue named {name:?}; {advice}").into()
    })
}

/// Returns all of a broker's queues, sorted by name.
pub fn queues(broker: &Broker) -> impl Iterator<Item = AnyQueue> {
    broker.list("").into_iter().filter_map(|name| broker.get(name))
}

/// Returns the number of messages in any state.
pub fn message_count(queue: &AnyQueue) -> usize {
    let stats = queue.stats();
    stats.visible + stats.in_flight + stats.delayed
}
