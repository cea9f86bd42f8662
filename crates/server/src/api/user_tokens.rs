//! Tokens with which a program, such as `slurmrestd`, acts for a user. Only the server can make or check one.
//!
//! A token says on which host it was given. It has the rights of its owner on that host or on the one where it is
//! shown, whichever is trusted less.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use muster_model::{Audited, Identity, Refusal, Role};
use muster_proto::request::{self, Bearer, Message};
use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

use super::Handle;
use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::server::Server;
use crate::storage::keys::HostKey;
use crate::storage::unavailable;

const MAX_LIFE_SECONDS: u32 = 366 * 86_400;

#[derive(Serialize, Deserialize)]
struct Claims {
    iat: i64,
    exp: i64,
    /// The user's name, under the key that Slurm's tokens have for it.
    sun: String,
    uid: u32,
    gid: u32,
    group: String,
    /// None for a server's own host.
    host: Option<String>,
}

fn bad_token(why: &str) -> Refusal {
    Refusal::BadToken(why.into())
}

impl Server {
    /// The user of this name, as the server's host knows them, if the caller is they or root.
    pub(super) async fn named_user(
        &self,
        peer: &PeerCredentials,
        name: Option<String>,
        deed: &'static str,
    ) -> Result<Identity, Refusal> {
        let Some(name) = name.filter(|name| *name != peer.identity.user) else {
            return Ok(peer.identity.clone());
        };
        peer.clone().look_up(&self.engine).await?.must_be(Role::Root, deed)?;
        let unknown = Refusal::Invalid(format!("the server's host knows no user {name:?}"));
        let host = peer.identity.host.clone();
        let find = move || {
            let user = User::from_name(&name).ok()??;
            let group = Group::from_gid(user.gid).ok().flatten();
            Some(Identity {
                uid: user.uid.as_raw(),
                gid: user.gid.as_raw(),
                user: user.name,
                group: group.map_or(user.gid.to_string(), |group| group.name),
                host,
            })
        };
        tokio::task::spawn_blocking(find).await.ok().flatten().ok_or(unknown)
    }

    fn verify(&self, token: &str) -> Result<Claims, Refusal> {
        let garbled = || bad_token("it is not one that `scontrol token` gave on this cluster, or it has been revoked");
        let owner = jsonwebtoken::decode_header(token)
            .ok()
            .and_then(|header| header.kid?.parse().ok());
        let keys = self.keys.lock();
        let key = owner.and_then(|uid| keys.user_key(uid)).ok_or_else(garbled)?;
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        let claims: Claims = match jsonwebtoken::decode(token, &DecodingKey::from_secret(&key), &validation) {
            Ok(decoded) => decoded.claims,
            Err(error) if *error.kind() == ErrorKind::ExpiredSignature => return Err(bad_token("it has expired")),
            Err(_) => return Err(garbled()),
        };
        if claims.host.as_ref().and_then(|host| keys.host(host)) == Some(&HostKey::Revoked) {
            return Err(bad_token("the host on which it was given has been shut out"));
        }
        Ok(claims)
    }

    /// `sender` is the process that shows the token.
    pub(super) async fn token_owner(
        &self,
        sender: PeerCredentials,
        bearer: Bearer,
        message: &Message,
    ) -> Result<PeerCredentials, Refusal> {
        let claims = self.verify(&bearer.token)?;
        if needs_own_login(message) {
            return Err(bad_token("that cannot be asked with a token"));
        }
        let identity = Identity {
            uid: claims.uid,
            gid: claims.gid,
            user: claims.sun,
            group: claims.group,
            host: sender.identity.host.clone(),
        };
        let mut owner = self.in_place_of(sender, identity).await;
        if let Some(host) = claims.host {
            let given_on = host.clone();
            let is_trusted = self
                .engine
                .ask(move |state| Ok(state.cluster.accepts_administration_from(&given_on)))
                .await?;
            if !is_trusted {
                (owner.identity.host, owner.is_on_server) = (host, false);
            }
        }
        let identity = self.named_user(&owner, bearer.user, "act as another user").await?;
        Ok(self.in_place_of(owner, identity).await)
    }

    pub(super) async fn in_place_of(&self, peer: PeerCredentials, identity: Identity) -> PeerCredentials {
        PeerCredentials {
            groups: self.groups_of(&identity).await,
            is_privileged: [0, self.settings().owner].contains(&identity.uid),
            identity,
            ..peer
        }
    }
}

/// What gives keys or lasting access, which would outlive the token.
fn needs_own_login(message: &Message) -> bool {
    matches!(
        message,
        Message::UserToken(_)
            | Message::SignInCode(_)
            | Message::Token
            | Message::HostToken(_)
            | Message::RotateToken
            | Message::Revoke(_)
            | Message::BackUp
            | Message::Login(_)
            | Message::Admit(_)
            | Message::StartStep(_)
            | Message::Stop(_)
    )
}

impl Handle<request::UserToken> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::UserToken { user, seconds }: request::UserToken,
    ) -> Result<String, Refusal> {
        if !(1..=MAX_LIFE_SECONDS).contains(&seconds) {
            return Err(Refusal::Invalid(format!(
                "a token lasts from 1 to {MAX_LIFE_SECONDS} seconds, which is a year"
            )));
        }
        let Identity {
            uid,
            gid,
            user,
            group,
            host,
        } = self.named_user(&peer, user, "get another user's token").await?;
        let issue = move |state: &mut EngineState| {
            if uid != peer.identity.uid {
                state.cluster.audit(
                    &peer.caller(state),
                    Audited::Other(["Give Token".into(), user.clone(), format!("for {seconds} s")]),
                );
            }
            let mut keys = state.keys.lock();
            let key = keys
                .user_key(uid)
                .map_or_else(|| keys.new_user_key(uid, &mut state.commit), Ok)
                .map_err(unavailable)?;
            let now = state.cluster.now().seconds();
            let claims = Claims {
                iat: now,
                exp: now + i64::from(seconds),
                sun: user,
                uid,
                gid,
                group,
                host: (!peer.is_on_server).then_some(host),
            };
            let header = Header {
                kid: Some(uid.to_string()),
                ..Header::default()
            };
            jsonwebtoken::encode(&header, &claims, &EncodingKey::from_secret(&key)).map_err(unavailable)
        };
        self.engine.call(issue).await
    }
}

impl Handle<request::RevokeUserTokens> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::RevokeUserTokens(user): request::RevokeUserTokens,
    ) -> Result<(), Refusal> {
        let owner = self.named_user(&peer, user, "revoke another user's tokens").await?;
        let revoke = move |state: &mut EngineState| {
            state.cluster.audit(
                &peer.caller(state),
                Audited::Other(["Revoke Tokens".into(), owner.user, String::new()]),
            );
            state
                .keys
                .lock()
                .new_user_key(owner.uid, &mut state.commit)
                .map(drop)
                .map_err(unavailable)
        };
        self.engine.call(revoke).await
    }
}
