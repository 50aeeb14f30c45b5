//! Condition keys, and the request context that supplies their values.

use crate::sqs::protocol::{Action, Address};
use compact_str::CompactString;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

/// The keys whose values come from the caller, without their `aws:` prefix. An entry that ends in
/// `/` is a prefix.
const CALLER_KEYS: &[&str] = &[
    "CalledViaFirst",
    "CalledViaLast",
    "MultiFactorAuthPresent",
    "PrincipalAccount",
    "PrincipalArn",
    "PrincipalIsAWSService",
    "PrincipalOrgID",
    "PrincipalOrgPaths",
    "PrincipalServiceName",
    "PrincipalTag/",
    "PrincipalType",
    "ResourceOrgID",
    "SecureTransport",
    "SourceAccount",
    "SourceArn",
    "SourceIp",
    "SourceOrgID",
    "SourceOrgPaths",
    "SourceOwner",
    "SourceVpc",
    "SourceVpce",
    "ViaAWSService",
    "VpcSourceIp",
    "userid",
    "username",
];

/// A condition key. Key names are case-insensitive, including the tag name in a tag key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Key {
    /// One of `CALLER_KEYS`. This name, like the tag names below, is stored in lower case.
    Caller(String),
    ResourceTag(String),
    RequestTag(String),
    TagKeys,
    CurrentTime,
    EpochTime,
    ResourceAccount,
    RequestedRegion,
    /// Any other key, which is absent from every request.
    Unknown,
}

impl Key {
    pub(super) fn parse(key: &str) -> Self {
        let lower = key.to_lowercase();
        let name = lower.strip_prefix("aws:").unwrap_or_default();
        let (stem, tag) = name.split_at(name.find('/').map_or(name.len(), |slash| slash + 1));
        match stem {
            "resourcetag/" => Self::ResourceTag(tag.into()),
            "requesttag/" => Self::RequestTag(tag.into()),
            "tagkeys" => Self::TagKeys,
            "currenttime" => Self::CurrentTime,
            "epochtime" => Self::EpochTime,
            "resourceaccount" => Self::ResourceAccount,
            "requestedregion" => Self::RequestedRegion,
            _ if CALLER_KEYS.iter().any(|known| known.eq_ignore_ascii_case(stem)) => {
                Self::Caller(name.into())
            }
            _ => Self::Unknown,
        }
    }
}

/// The values of the keys that describe a caller, by their [`Key::Caller`] names. There are few,
/// and most are short enough to need no allocation.
#[derive(Clone)]
pub(super) struct CallerKeys(Vec<(Cow<'static, str>, CompactString)>);

impl CallerKeys {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(8))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    #[inline]
    pub(super) fn set(&mut self, name: impl Into<Cow<'static, str>>, value: &str) {
        let name = name.into();
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((name, value.into())),
        }
    }
}

impl fmt::Debug for CallerKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(name, value)| (name, value))).finish()
    }
}

/// The tags that a request sets, or the tag keys that it removes.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestTags<'a> {
    pub(crate) set: Option<&'a BTreeMap<String, String>>,
    pub(crate) removed: &'a [String],
}

/// The facts about a request that a policy can test, apart from the caller.
pub(crate) struct RequestContext<'a> {
    pub(crate) action: Action,
    pub(crate) address: &'a Address,
    /// The queue's ARN.
    pub(crate) resource: &'a str,
    pub(crate) resource_tags: Option<&'a BTreeMap<String, String>>,
    pub(crate) tags: RequestTags<'a>,
    /// Few policies test the time, so the clock is read on demand.
    pub(crate) now: &'a dyn Fn() -> SystemTime,
}

impl RequestContext<'_> {
    /// Calls `test` with the values of `key`, or with an empty slice if the key is absent. `caller`
    /// supplies the values for [`Key::Caller`].
    pub(super) fn with_values<T>(
        &self,
        key: &Key,
        caller: &CallerKeys,
        test: impl Fn(&[&str]) -> T,
    ) -> T {
        let tag = |tags: Option<&BTreeMap<String, String>>, wanted: &str| {
            let is_wanted = |name: &str| name.to_lowercase() == wanted;
            let found = tags.into_iter().flatten().filter(|(name, _)| is_wanted(name));
            test(&Vec::from_iter(found.map(|(_, value)| &**value)))
        };
        match key {
            Key::Caller(name) => test(caller.get(name).as_slice()),
            Key::ResourceTag(name) => tag(self.resource_tags, name),
            Key::RequestTag(name) => tag(self.tags.set, name),
            Key::TagKeys => {
                let set = self.tags.set.into_iter().flat_map(BTreeMap::keys);
                test(&Vec::from_iter(set.chain(self.tags.removed).map(String::as_str)))
            }
            Key::CurrentTime => {
                test(&[&humantime::format_rfc3339_seconds((self.now)()).to_string()])
            }
            Key::EpochTime => {
                let since_epoch = (self.now)().duration_since(UNIX_EPOCH).unwrap_or_default();
                test(&[&since_epoch.as_secs().to_string()])
            }
            Key::Unknown => test(&[]),
            Key::ResourceAccount => test(&[&self.address.account]),
            Key::RequestedRegion => test(&[&self.address.region]),
        }
    }
}
