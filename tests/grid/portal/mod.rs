//! The web pages. A test with `browser_` in its name drives Chromium.

mod guards;
mod in_chromium;
mod signing_in;
mod submitting;
mod tokens;
mod visitor;

/// It would show as an image, and run a script, if it were ever taken for HTML.
const MARKUP: &str = "<img src=x onerror=alert(1)>";
