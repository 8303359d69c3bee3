//! The cache in front of whoever issues tokens or credentials.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::AccessError;

pub(super) const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) trait Expires: Clone {
    fn expires(&self) -> SystemTime;
}

#[derive(Debug, smart_default::SmartDefault)]
pub(super) struct Expiring<T> {
    /// With the time to replace it.
    #[default(Mutex::new(None))]
    cached: Mutex<Option<(T, Instant)>>,
    fetching: tokio::sync::Mutex<()>,
}

impl<T: Expires> Expiring<T> {
    /// It is replaced halfway through its life, but serves on while the issuer is down.
    pub async fn get(
        &self,
        fetch: impl Future<Output = Result<T, AccessError>>,
    ) -> Result<T, AccessError> {
        let _one_at_a_time = self.fetching.lock().await;
        let cached = self.cached.lock().clone();
        let valid = || cached.clone().filter(|(it, _)| it.expires() > SystemTime::now());
        if let Some((fresh, _)) = valid().filter(|(_, due)| Instant::now() < *due) {
            return Ok(fresh);
        }
        // Asked again, since it may end while the issuer is waited for.
        let found = match (fetch.await, valid()) {
            (Ok(found), _) | (Err(AccessError::Unreachable(_)), Some((found, _))) => found,
            (Err(error), _) => return Err(error),
        };
        let left = found.expires().duration_since(SystemTime::now()).unwrap_or_default();
        *self.cached.lock() = Some((found.clone(), Instant::now() + left.min(MAX_LIFETIME) / 2));
        Ok(found)
    }

    pub fn forget(&self) {
        self.cached.lock().take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Expires for SystemTime {
        fn expires(&self) -> SystemTime {
            *self
        }
    }

    #[tokio::test]
    async fn what_ends_while_the_issuer_is_waited_for_is_not_used() {
        let (cache, life) = (Expiring::default(), Duration::from_millis(100));
        *cache.cached.lock() = Some((SystemTime::now() + life, Instant::now()));
        let silence = async {
            tokio::time::sleep(2 * life).await;
            Err(AccessError::Unreachable("silent".into()))
        };
        assert!(matches!(cache.get(silence).await, Err(AccessError::Unreachable(_))));
    }
}
