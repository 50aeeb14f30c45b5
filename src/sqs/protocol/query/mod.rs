//! The Query protocol: a form as the request, and XML as the reply. SNS speaks only this, as do SQS
//! clients from before November 2023.
//!
//! `form` parses the parameters and `decode` reads them into an action's input. `encode` writes its
//! output through `xml`. `dialect` holds what differs between the services.

mod decode;
mod dialect;
mod encode;
mod form;
mod json_reply;
#[cfg(test)]
mod tests;
mod xml;

pub(crate) use dialect::Dialect;

use super::action::Action;
use super::error::{ApiError, NO_SUCH_QUEUE, Result, UNKNOWN_OPERATION};
use super::json::to_text;
use super::wire::{MAX_REQUEST_SIZE, RequestHead, too_large};
use crate::util::search::split_at_byte;
use crate::util::text::excerpt;
use compact_str::CompactString;
use form::Form;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use xml::Document;

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json";

/// The namespace of SNS's error for an unknown action.
const FAULT_NAMESPACE: &str = "http://webservices.amazon.com/AWSFault/2005-15-09";

/// A Query request. It decodes its action's input, and encodes the reply that it asks for.
pub(crate) struct Query<'a> {
    form: Form<'a>,
    pub(crate) dialect: Dialect,
    /// The size of the encoded parameters, in bytes.
    pub(super) size: usize,
    accepts_json: bool,
    is_at_queue_path: bool,
}

impl<'a> Query<'a> {
    /// Returns a request with no parameters yet, or `None` if `head` cannot be a Query request's.
    pub(super) fn from_head(head: &RequestHead<'_>) -> Option<Self> {
        let has_parameters = head.has_media_type(FORM) || head.query.is_some();
        if !has_parameters || !matches!(head.method, "GET" | "POST") {
            return None;
        }
        let is_signed_for_sns = head.authorization.is_some_and(|it| it.contains("/sns/aws4_"));
        let preferred = head.accept.and_then(|types| types.split([',', ';']).next());
        Some(Self {
            form: Form::default(),
            dialect: if is_signed_for_sns { Dialect::Sns } else { Dialect::Sqs },
            size: 0,
            accepts_json: preferred.is_some_and(|it| it.trim().eq_ignore_ascii_case(JSON)),
            is_at_queue_path: is_queue_path(head.path),
        })
    }

    /// Reads the parameters from the URL and the body.
    pub(super) fn parse(&mut self, head: &RequestHead<'a>, body: &'a [u8]) -> Result<()> {
        let url_query = head.query.unwrap_or_default();
        let body = if head.has_media_type(FORM) { body } else { &[] };
        self.size = url_query.len() + body.len();
        if self.size > MAX_REQUEST_SIZE {
            return Err(too_large(MAX_REQUEST_SIZE));
        }
        self.form = Form::parse(url_query, body)?;
        if self.form.get("Version") == Some(Dialect::Sns.version()) {
            self.dialect = Dialect::Sns;
        }
        if self.is_at_queue_path {
            self.form.set_default("QueueUrl", head.path);
        }
        Ok(())
    }

    /// Returns the `Action` parameter, or an empty string if there is none.
    pub(crate) fn action_name(&self) -> &str {
        self.form.get("Action").unwrap_or_default()
    }

    /// Returns the SQS action that the request names, if the request's path offers it.
    pub(crate) fn sqs_action(&self) -> Option<Action> {
        let needs_root = |action| matches!(action, Action::CreateQueue | Action::ListQueues);
        let action = Action::from_name(self.action_name());
        action.filter(|&action| !(self.is_at_queue_path && needs_root(action)))
    }

    pub(crate) fn unknown_action(&self) -> ApiError {
        let (action, version) = (excerpt(self.action_name()), self.dialect.version());
        UNKNOWN_OPERATION.with(match self.dialect {
            Dialect::Sqs => format!("The action {action} is not valid for this endpoint."),
            Dialect::Sns => format!("Could not find operation {action} for version {version}"),
        })
    }

    pub(super) fn input<T: DeserializeOwned>(&self) -> Result<T> {
        decode::from_form(self.form.root(), self.dialect, self.action_name())
    }

    pub(super) fn content_type(&self) -> &'static str {
        if self.accepts_json { JSON } else { "text/xml" }
    }

    /// Encodes a successful call's reply. The action's name is written unescaped, so it must be one
    /// that the service knows.
    pub(super) fn success(&self, output: Option<&impl Serialize>, request_id: &str) -> Vec<u8> {
        const ENCODABLE: &str = "an output has only scalars, lists, maps and structs";
        let (dialect, action) = (self.dialect, self.action_name());
        let [root, result] =
            ["Response", "Result"].map(|suffix| CompactString::new(action) + suffix);
        if self.accepts_json {
            let mut response = json!({"ResponseMetadata": {"RequestId": request_id}});
            if let Some(output) = output {
                let output = serde_json::to_value(output).expect(ENCODABLE);
                response[&*result] = json_reply::convert(dialect, action, output);
            }
            return to_text(&json!({ &*root: response })).into();
        }
        Document::write(&root, dialect.namespace(), |xml| {
            if let Some(output) = output {
                encode::to_xml(xml, dialect, action, &result, output).expect(ENCODABLE);
            }
            xml.element("ResponseMetadata", |xml| xml.text_element("RequestId", request_id));
        })
    }

    pub(super) fn failure(&self, error: &ApiError, request_id: &str) -> Vec<u8> {
        let (party, code) = (error.kind.party(), error.kind.code);
        let message = match code == NO_SUCH_QUEUE.code {
            true => "The specified queue does not exist for this wsdl version.",
            false => &error.message,
        };
        if self.accepts_json {
            let error = json!({"Type": party, "Code": code, "Message": message});
            return to_text(&json!({"Error": error, "RequestId": request_id})).into();
        }
        let namespace = match self.dialect {
            Dialect::Sns if code == UNKNOWN_OPERATION.code => FAULT_NAMESPACE,
            dialect => dialect.namespace(),
        };
        Document::write("ErrorResponse", namespace, |xml| {
            xml.element("Error", |xml| {
                xml.text_element("Type", party);
                xml.text_element("Code", code);
                xml.text_element("Message", message);
                if self.dialect == Dialect::Sqs {
                    xml.text_element("Detail", "");
                }
            });
            xml.text_element("RequestId", request_id);
        })
    }
}

/// Returns whether `path` has the form `/<account>/<queue>`.
fn is_queue_path(path: &str) -> bool {
    split_at_byte(path.trim_matches(['/']), b'/').is_some_and(|(account, queue)| {
        account.bytes().all(|byte| byte.is_ascii_digit()) && !queue.contains('/')
    })
}
