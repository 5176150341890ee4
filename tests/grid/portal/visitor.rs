//! A browser's part in HTTP, for the tests that need no browser.

use std::fs;

use reqwest::header::{COOKIE, HeaderMap, ORIGIN, SET_COOKIE};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, RequestBuilder, Url};

use crate::harness::{User, block_on};

#[derive(Clone)]
pub struct Visitor {
    client: Client,
    pub origin: String,
    pub cookie: String,
}

#[derive(Debug)]
pub struct Seen {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

pub fn link(user: &User) -> String {
    user.downbeat(&["portal"]).text().trim().into()
}

impl Visitor {
    /// It trusts `user`'s CA, and has no cookie.
    pub fn stranger(user: &User, address: &str) -> Self {
        let address = Url::parse(address).unwrap();
        let files = fs::read_dir(&user.trust_directory).unwrap().map(|it| it.unwrap().path());
        let roots = files.filter(|path| path.extension().unwrap() == "0");
        let roots = roots.map(|path| Certificate::from_pem(&fs::read(path).unwrap()).unwrap());
        let client = Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only(roots);
        let client = client.resolve(address.host_str().unwrap(), ([127, 0, 0, 1], 0).into());
        let origin = address.origin().ascii_serialization();
        Self { client: client.build().unwrap(), origin, cookie: String::new() }
    }

    #[track_caller]
    pub fn signed_in(user: &User) -> Self {
        Self::by_link(user, &link(user))
    }

    #[track_caller]
    pub fn by_link(user: &User, link: &str) -> Self {
        let stranger = Self::stranger(user, link);
        let welcome = stranger.get(link);
        assert_eq!(welcome.status, 303, "{welcome:?}");
        Self { cookie: welcome.cookie(), ..stranger }
    }

    fn address(&self, path: &str) -> Url {
        Url::parse(&self.origin).unwrap().join(path).unwrap()
    }

    pub fn get(&self, path: &str) -> Seen {
        self.get_with(path, &[])
    }

    pub fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Seen {
        let request = self.client.get(self.address(path));
        self.send(headers.iter().fold(request, |request, (name, it)| request.header(*name, *it)))
    }

    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        let seen = self.get(path);
        assert_eq!(seen.status, 200, "{seen:?}");
        seen.text
    }

    pub fn post(&self, path: &str, form: &[(&str, &str)]) -> Seen {
        self.post_from(Some(&self.origin), path, form)
    }

    pub fn post_from(&self, origin: Option<&str>, path: &str, form: &[(&str, &str)]) -> Seen {
        let request = self.client.post(self.address(path)).form(form);
        self.send(origin.into_iter().fold(request, |request, it| request.header(ORIGIN, it)))
    }

    pub fn post_with_token(&self, path: &str, token: &str) -> Seen {
        self.send(self.client.post(self.address(path)).bearer_auth(token))
    }

    pub fn upload(&self, name: &str, content: Vec<u8>) -> Seen {
        let request = self.client.post(self.address(&format!("/inputs?name={name}")));
        self.send(request.header(ORIGIN, &self.origin).body(content))
    }

    fn send(&self, request: RequestBuilder) -> Seen {
        block_on(async {
            let response = request.header(COOKIE, &self.cookie).send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Seen { status, headers, text: response.text().await.unwrap() }
        })
    }
}

impl Seen {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).to_str().unwrap()
    }

    /// As it would be sent back.
    #[track_caller]
    pub fn cookie(&self) -> String {
        self.header(SET_COOKIE.as_str()).split(';').next().unwrap().into()
    }

    #[track_caller]
    pub fn is(&self, status: u16, words: &str) {
        assert!(self.status == status && self.text.contains(words), "{self:?}");
    }
}
