use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use sealane::{Identity, KeyError, KeyFile, RsaPadding};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use zeroize::Zeroizing;

use super::{VERSION, buffer_for, decode, encode};

struct Settings {
    identity: Identity,
    public_jwks: String,
    allowed_users: Vec<u32>,
}

pub struct Worker(ArcSwap<Settings>);

impl Settings {
    fn new(identity: Identity, allowed_users: Vec<u32>) -> Arc<Self> {
        let public_jwks = identity.public().keys().cloned().collect::<KeyFile>().to_public_jwks();
        Self { identity, public_jwks, allowed_users }.into()
    }

    fn perform(&self, request: &[u8]) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let unknown =
            || KeyError::Unavailable("the worker does not know this request; run one version of Sealane".into());
        let fields = decode(request).ok_or_else(unknown)?;
        let (operation, id, arguments) = match fields[..] {
            [VERSION, b"list"] => return Ok(self.public_jwks.clone().into_bytes().into()),
            [VERSION, operation, id, ref arguments @ ..] => (operation, id, arguments),
            _ => return Err(unknown()),
        };
        let key = self.identity.keys().find(|key| key.public().id().as_bytes() == id);
        let key = key.ok_or(KeyError::Unfit("the worker no longer has the key".into()))?;
        match (operation, arguments) {
            (b"sign", [message]) => key.sign(message).map(Into::into),
            (b"sign-digest", [digest]) => key.sign_digest((*digest).try_into().map_err(|_| unknown())?).map(Into::into),
            (b"decapsulate", [enc, info, context]) => {
                key.decapsulate(enc, info, context).map(|secret| secret.to_vec().into())
            }
            (b"agree", [public]) => key.agree(public),
            (b"unwrap-oaep-sha256", [wrapped]) => key.unwrap(RsaPadding::OaepSha256, wrapped),
            (b"unwrap-oaep-sha1", [wrapped]) => key.unwrap(RsaPadding::OaepSha1, wrapped),
            _ => Err(unknown()),
        }
    }
}

impl Worker {
    pub fn new(identity: Identity, allowed_users: Vec<u32>) -> Self {
        Self(Settings::new(identity, allowed_users).into())
    }

    pub fn update(&self, identity: Identity, allowed_users: Vec<u32>) {
        self.0.store(Settings::new(identity, allowed_users));
    }

    pub async fn serve(self: Arc<Self>, listener: UnixListener, shutdown: impl Future) {
        let mut shutdown = pin!(shutdown);
        loop {
            tokio::select! {
                _ = &mut shutdown => return,
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(self.clone().converse(stream))),
                    Err(error) => {
                        tracing::warn!(cause = %error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                },
            }
        }
    }

    async fn converse(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let user = stream.peer_cred()?.uid();
        // Checked before anything is read, and again for each request, since the list can change.
        let is_allowed = || self.0.load().allowed_users.contains(&user);
        while is_allowed() {
            let mut prefix = [0; 4];
            stream.read_exact(&mut prefix).await?;
            let mut request = buffer_for(prefix)?;
            stream.read_exact(&mut request).await?;
            if !is_allowed() {
                break;
            }
            let answer = match self.0.load().perform(&request) {
                Ok(result) => encode(&[b"ok", &result]),
                Err(KeyError::Failed) => encode(&[b"failed", b""]),
                Err(KeyError::Unfit(why)) => encode(&[b"unfit", why.as_bytes()]),
                Err(other) => encode(&[b"refused", other.to_string().as_bytes()]),
            };
            stream.write_all(&answer).await?;
        }
        tracing::warn!(user, "refused a connection from a user who is not allowed; see --allow-user");
        stream
            .write_all(&encode(&[b"refused", format!("user {user} is not allowed; see its --allow-user").as_bytes()]))
            .await
    }
}
