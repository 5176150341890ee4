//! What stands around every page.

use downbeat_schemas::Subject;
use maud::{DOCTYPE, Markup, html};

use crate::assets::{MARK, SCRIPT, STYLE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Jobs,
    Plan,
    Sites,
    Usage,
    Submit,
}

const MENU: [(Section, &str, &str); 5] = [
    (Section::Jobs, "Jobs", "/"),
    (Section::Plan, "Plan", "/plan"),
    (Section::Sites, "Sites", "/sites"),
    (Section::Usage, "Usage", "/usage"),
    (Section::Submit, "Submit", "/submit"),
];

#[derive(Default)]
pub struct Page<'a> {
    pub title: &'a str,
    pub user: Option<&'a Subject>,
    pub section: Option<Section>,
    /// The stream whose events mean that the page is out of date.
    pub live: Option<&'a str>,
}

impl Page<'_> {
    pub fn around(&self, content: Markup) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Downbeat" }
                    link rel="icon" href=(MARK.address());
                    link rel="stylesheet" href=(STYLE.address());
                    script type="module" src=(SCRIPT.address()) {}
                }
                body {
                    a.skip href="#content" { "Skip to the content" }
                    header.masthead { div {
                        a.brand href="/" {
                            img src=(MARK.address()) alt="" width="32" height="32";
                            "Downbeat"
                        }
                        @if let Some(user) = self.user { (self.menu(user)) }
                    } }
                    main #content tabindex="-1" data-live=[self.live] { (content) }
                }
            }
        }
    }

    fn menu(&self, user: &Subject) -> Markup {
        html! {
            nav aria-label="Main" {
                @for (section, name, path) in MENU {
                    a href=(path) aria-current=[(self.section == Some(section)).then_some("page")] {
                        (name)
                    }
                }
            }
            form.who method="post" action="/sign-out" {
                span #offline role="status" hidden { "Reconnecting…" }
                span title=(user) { (super::words::short_name(user)) }
                button { "Sign out" }
            }
        }
    }
}

/// Three parts that check in one by one, and start together.
pub fn motif() -> Markup {
    html! {
        svg.motif viewBox="0 0 352 96" aria-hidden="true" {
            @for (y, arrival) in [(24, 70), (52, 186), (80, 122)] {
                line.line x1="0" x2="352" y1=(y) y2=(y) {}
                rect.fill data-state="ready" x=(arrival) y=(y - 2) width=(236 - arrival) height="4" {}
                rect.fill data-state="running" x="236" y=(y - 6) width="116" height="12" rx="2" {}
                (super::timeline::note(arrival, y))
            }
            line.downbeat x1="236" x2="236" y1="4" y2="96" {}
        }
    }
}
