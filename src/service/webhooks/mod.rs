//! Hooks and feeds, of one tenant or of all. `sender` makes a hook's POSTs, and `feeds` reads a feed.

mod address_guard;
mod body;
mod budget;
mod claim;
mod client;
mod deliveries;
mod feeds;
mod pending;
mod sender;

use std::sync::Arc;

use tokio::sync::Semaphore;
use url::Url;
use uuid::Uuid;

pub(super) use self::{
    pending::PendingEvents,
    sender::{Settings, WebhookSender},
};
pub use super::store::FeedEvent;
use super::{
    Relay, Tenant,
    store::{ALL_TENANTS, Hook, HookChange, Target},
};
use crate::{
    job::{Detail, Event, EventSet, random_id},
    refusal::{Code, Refusal},
    secret::Secret,
};

/// For each owner, and as many feeds.
const MAX_HOOKS: usize = 20;

/// Whose hooks and feeds a request sees.
pub enum Owner {
    Tenant(Tenant),
    AllTenants,
}

impl Owner {
    fn id(&self) -> Uuid {
        match self {
            Self::Tenant(tenant) => tenant.id(),
            Self::AllTenants => ALL_TENANTS,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum HookKind {
    Webhook,
    Feed,
}

impl HookKind {
    fn of(hook: &Hook) -> Self {
        if hook.is_feed { Self::Feed } else { Self::Webhook }
    }

    fn not_found(self) -> Refusal {
        Refusal::new(Code::NotFound, format!("There is no such {self}."))
    }
}

/// What a request asks to change in a hook. What is None, or empty, stays as it is.
pub struct WebhookUpdate<'a> {
    pub url: Option<&'a str>,
    pub events: &'a [String],
    pub omit_cerfa: Option<bool>,
    pub is_disabled: Option<bool>,
}

pub struct Webhooks {
    relay: Arc<Relay>,
    all_tenants_token: Option<Secret>,
    feed_readers: Arc<Semaphore>,
    feed_reads: Arc<Semaphore>,
}

impl Webhooks {
    pub(super) fn new(relay: Arc<Relay>, all_tenants_token: Option<Secret>) -> Self {
        Self {
            relay,
            all_tenants_token,
            feed_readers: Semaphore::new(feeds::MAX_READERS).into(),
            feed_reads: Semaphore::new(feeds::READS_AT_ONCE).into(),
        }
    }

    /// Checks a token against `all_tenants_token`.
    pub fn identify_all_tenants(&self, offered: &[u8]) -> Result<Owner, Refusal> {
        let message = match &self.all_tenants_token {
            None => "This is closed until all_tenants_token is set in the configuration.",
            Some(token) if !token.matches(offered.trim_ascii()) => "The X-All-Tenants-Token is not valid.",
            // Without a lease, the cached settings may be too old to have a new feed.
            Some(_) if !self.relay.lease.is_held() => {
                return Err(Refusal::unavailable("The database does not answer. Try again."));
            }
            Some(_) => return Ok(Owner::AllTenants),
        };
        Err(Refusal::new(Code::Unauthenticated, message))
    }

    /// Creates a hook to `url`, or else a feed. It gets the events that are raised after this call returns.
    pub async fn create(
        &self,
        owner: &Owner,
        url: Option<&str>,
        events: &[String],
        omit_cerfa: bool,
    ) -> Result<Hook, Refusal> {
        let store = &self.relay.store;
        let (url, events) = both(self.check_url(url).await, subscribed(events))?;
        let hook = Hook {
            id: random_id(),
            tenant: owner.id(),
            is_feed: url.is_none(),
            events,
            omit_cerfa,
            is_disabled: false,
            revision: 0,
            created_at: store.now(),
            target: url.map(|url| Target { url, secret: client::new_secret() }),
        };
        let Some(version) = store.create_hook(&hook, MAX_HOOKS).await? else {
            let limit =
                format!("The limit of {MAX_HOOKS} {}s is reached. Delete one first.", HookKind::of(&hook));
            return Err(Refusal::new(Code::Conflict, limit));
        };
        self.relay.publish_settings(version).await?;
        Ok(hook)
    }

    /// Oldest first.
    pub fn list(&self, owner: &Owner, kind: HookKind) -> Vec<Arc<Hook>> {
        let settings = self.relay.store.cached_settings();
        settings.hooks.of(owner.id()).iter().filter(|hook| HookKind::of(hook) == kind).cloned().collect()
    }

    /// Another URL also enables the hook, since a 410 spoke for the old one only. When a hook gets another
    /// URL or is enabled, its pending deliveries are tried at once.
    pub async fn update(
        &self,
        owner: &Owner,
        id: &str,
        update: WebhookUpdate<'_>,
    ) -> Result<Arc<Hook>, Refusal> {
        let (relay, hook) = (&self.relay, self.find(owner, HookKind::Webhook, id)?);
        let events = (!update.events.is_empty()).then(|| subscribed(update.events)).transpose();
        let (url, events) = both(self.check_url(update.url).await, events)?;
        let unreadable = || Refusal::unavailable("This replica cannot decrypt the webhook's secret.");
        let present = hook.target.as_ref().ok_or_else(unreadable)?;
        let is_moved = url.as_ref().is_some_and(|url| *url != present.url);
        let change = HookChange {
            target: url.map(|url| Target { url, secret: present.secret.clone() }),
            events,
            omit_cerfa: update.omit_cerfa,
            is_disabled: update.is_disabled.or(is_moved.then_some(false)),
        };
        let version = relay.store.update_hook(hook.id, &change).await?;
        relay.publish_settings(version.ok_or_else(|| HookKind::Webhook.not_found())?).await?;
        // This does not depend on what has changed, so that an interrupted request can be repeated.
        if change.target.is_some() || change.is_disabled == Some(false) {
            relay.store.restart_retries(hook.id).await?;
        }
        relay.webhook_sender.wake();
        self.find(owner, HookKind::Webhook, id)
    }

    pub async fn delete(&self, owner: &Owner, kind: HookKind, id: &str) -> Result<(), Refusal> {
        let id = self.find(owner, kind, id)?.id;
        let version = self.relay.store.delete_hook(id).await?.ok_or_else(|| kind.not_found())?;
        self.relay.dispatch.hints().send(feeds::topic(id));
        Ok(self.relay.publish_settings(version).await?)
    }

    /// Text that is not a UUID gets the same answer as an unknown id.
    fn find(&self, owner: &Owner, kind: HookKind, id: &str) -> Result<Arc<Hook>, Refusal> {
        let settings = self.relay.store.cached_settings();
        let hook = Uuid::try_parse(id.trim()).ok().and_then(|id| settings.hooks.get(id));
        let hook = hook.filter(|hook| hook.tenant == owner.id() && HookKind::of(hook) == kind);
        hook.cloned().ok_or_else(|| kind.not_found())
    }

    async fn check_url(&self, url: Option<&str>) -> Result<Option<Url>, Detail> {
        let Some(url) = url else { return Ok(None) };
        self.relay.webhook_sender.check_url(url).await.map(Some).map_err(|fault| Detail::new("url", fault))
    }
}

/// Both values, or a refusal that lists the fault of each.
fn both<A, B>(a: Result<A, Detail>, b: Result<B, Detail>) -> Result<(A, B), Refusal> {
    match (a, b) {
        (Ok(a), Ok(b)) => Ok((a, b)),
        (a, b) => Err(Refusal::faults(Code::Invalid, a.err().into_iter().chain(b.err()).collect())),
    }
}

/// The events with these names, in the order given and without repeats.
fn subscribed(names: &[String]) -> Result<EventSet, Detail> {
    let choices = || Vec::from_iter(EventSet::choices()).join(", ");
    if names.is_empty() {
        return Err(Detail::new("events", format!("must list one or more of {}", choices())));
    }
    let (mut events, mut has_wildcard) = (Vec::new(), false);
    for (at, name) in names.iter().map(|name| name.trim()).enumerate() {
        match Event::subscribable().find(|event| event.name().eq_ignore_ascii_case(name)) {
            Some(event) if events.contains(&event) => {}
            Some(event) => events.push(event),
            None if name == EventSet::WILDCARD => has_wildcard = true,
            None => {
                return Err(Detail::new(format!("events[{at}]"), format!("must be one of {}", choices())));
            }
        }
    }
    Ok(if has_wildcard { EventSet::All } else { EventSet::Only(events) })
}
