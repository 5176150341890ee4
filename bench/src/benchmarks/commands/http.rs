//! The API's routes and the portal's pages.

use downbeat_identity::{random, sha256, sign};
use downbeat_schemas::files::Digest;
use downbeat_schemas::{JobId, JobState};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::Timings;
use super::setting::{Setting, Sizes, parallel};
use crate::Result;
use crate::rig::{Tab, time, until};

/// It changes protocols, which the API's own client sees to.
const LIVE: &str = "GET /v1/jobs/{job}/live";
const BESIDE_THE_API: [&str; 4] =
    ["GET /v1/openapi.json", "GET /healthz", "GET /readyz", "GET /metrics"];
const PAGES: [&str; 20] = [
    "GET /",
    "GET /jobs",
    "GET /jobs/{job}",
    "GET /jobs/{ended}",
    "GET /jobs/{array}",
    "GET /jobs/{workflow}",
    "POST /jobs/{job}",
    "GET /jobs/{job}/live",
    "GET /jobs/{job}/log",
    "GET /jobs/{job}/files",
    "GET /jobs/{job}/file",
    "GET /live",
    "GET /plan",
    "GET /sites",
    "GET /usage",
    "GET /submit",
    "POST /submit",
    "POST /check",
    "POST /inputs",
    "GET /assets/portal.js",
];
const OTHER_JOBS: [&str; 2] = ["GET /v1/jobs/{array}", "GET /v1/jobs/{workflow}"];

/// Gives the routes for which it has no request.
pub async fn time_all(
    setting: &Setting,
    samples: usize,
    timings: &mut Timings,
) -> Result<Vec<String>> {
    let user = &setting.user;
    let (api, portal) = (Tab::with_certificate(user).await?, Tab::signed_in(user).await?);
    let document: Value = serde_json::from_str(&api.page("/v1/openapi.json").await?)?;
    let mut routes = vec![];
    for (path, methods) in document["paths"].as_object().ok_or("the API has no paths")? {
        let methods = methods.as_object().into_iter().flatten();
        routes.extend(methods.map(|(method, _)| format!("{} {path}", method.to_uppercase())));
    }
    let of_api = routes.iter().map(String::as_str).chain(OTHER_JOBS).chain(BESIDE_THE_API);
    let all = of_api.map(|route| (&api, route)).chain(PAGES.map(|page| (&portal, page)));
    let mut untimed = vec![];
    for (tab, route) in all.filter(|(_, route)| *route != LIVE) {
        for _ in 0..samples {
            let Some((work, request)) = prepare(setting, tab, route).await? else {
                untimed.push(route.into());
                break;
            };
            timings.note(route, &work, time(answer(request)).await);
        }
    }

    let job = json!({"command": ["/bin/cat"], "site": "free", "interactive": true});
    let job = user.submit(&job).await?.id;
    until(async || user.check_state(&job, JobState::Running).await).await?;
    for _ in 0..samples {
        let attached = time(async { Ok(user.client.attach(job.as_str()).await?) });
        timings.note(LIVE, &setting.load(), attached.await);
        timings.note("GET /enter", &setting.load(), time(Tab::signed_in(user)).await);
        let leaving = Tab::signed_in(user).await?.request(Method::POST, "/sign-out")?;
        timings.note("POST /sign-out", &setting.load(), time(answer(leaving)).await);
    }
    user.downbeat(&["cancel", job.as_str()]).await?;
    Ok(untimed)
}

/// A stream of events has no end, so it counts until its first.
async fn answer(request: RequestBuilder) -> Result {
    let mut response = request.send().await?;
    if response.error_for_status_ref().is_err() {
        return Err(format!("{}: {}", response.status(), response.text().await?).into());
    }
    let is_endless = response.headers().values().any(|it| it == "text/event-stream");
    while response.chunk().await?.is_some() && !is_endless {}
    Ok(())
}

/// Gives the work in words, and the request.
async fn prepare(
    setting: &Setting,
    tab: &Tab,
    route: &str,
) -> Result<Option<(String, RequestBuilder)>> {
    let Setting { user, waiting, ended, array, workflow, .. } = setting;
    let Sizes { subjobs, steps, tasks, files, kilobytes, lines, .. } = setting.sizes;
    let (method, pattern) = route.split_once(' ').ok_or("a route has no method")?;
    let at = |path: &str| -> Result<_> { tab.request(method.parse()?, path) };
    let of = |job: &JobId, query: &str| {
        let filled =
            pattern.split('/').map(|it| if it.starts_with('{') { job.as_str() } else { it });
        at(&format!("{}{query}", Vec::from_iter(filled).join("/")))
    };
    let [subjobs_work, bytes_work, files_work] =
        [format!("{subjobs} subjobs"), format!("{kilobytes} kB"), format!("{files} files")];
    let new_bytes = || random::<10>().repeat(kilobytes * 100);
    let upload = |path: &str, bytes: Vec<u8>| {
        at(path).map(|it| it.header(CONTENT_TYPE, "application/octet-stream").body(bytes))
    };
    let new_job = || parallel(subjobs, "busy");
    let prepared = match route.replace(" /v1/", " /").as_str() {
        "POST /jobs" | "POST /dry-runs" => {
            (subjobs_work, at(pattern)?.json(&json!({"envelope": user.sign(&new_job())?})))
        }
        "POST /revisions" => {
            let mut mandate = user.client.envelope(waiting.as_str()).await?.unverified_mandate()?;
            mandate.revision += 1;
            let envelope = sign(&mandate, user.credential())?;
            (subjobs_work, at(pattern)?.json(&json!({"envelope": envelope})))
        }
        "POST /submit" | "POST /check" => {
            let (id, text) = (JobId::from_random(random()), new_job().to_string());
            let form = [("id", id.as_str()), ("text", &text), ("zone", "UTC"), ("attached", "{}")];
            (subjobs_work, at(pattern)?.form(&form))
        }
        "POST /jobs/{job}/control" | "POST /jobs/{job}" => {
            let (request, cancel) =
                (of(&user.submit(&new_job()).await?.id, "")?, json!({"action": "cancel"}));
            let is_api = pattern.starts_with("/v1");
            (subjobs_work, if is_api { request.json(&cancel) } else { request.form(&cancel) })
        }
        "POST /jobs/{job}/discard-output" => {
            let script = format!("yes | head -c {kilobytes}000");
            let job = user.submit(&json!({"command": script, "site": "free"})).await?.id;
            user.finish(&job).await?;
            (bytes_work, of(&job, "")?.json(&json!({})))
        }
        "POST /files" | "POST /inputs" => {
            (bytes_work, upload(&format!("{pattern}?name=input"), new_bytes())?)
        }
        "PUT /pieces/{digest}" => {
            let bytes = new_bytes();
            (bytes_work, upload(&format!("/v1/pieces/{}", Digest(sha256(&bytes))), bytes)?)
        }
        "POST /pieces/lacking" => {
            let digests = Vec::from_iter((0..lines).map(|_| Digest(random())));
            (format!("{lines} pieces"), at(pattern)?.json(&digests))
        }
        "GET /pieces/{digest}" => {
            let part = user.client.results(ended.as_str()).await?.pop().ok_or("no outputs")?;
            let (digest, origin) = (part.tree.manifest[0], part.origin);
            let path = format!("/v1/pieces/{digest}?site={}&part={}", origin.site, origin.part);
            (format!("a list of {files_work}"), at(&path)?)
        }
        "GET /jobs/{job}/file" => (bytes_work, of(ended, "?path=large")?),
        "GET /jobs/{job}/log" => (bytes_work, of(ended, "?stream=stdout")?),
        "GET /jobs/{job}/updates" => (bytes_work, of(ended, "?output=true")?),
        "GET /jobs/{job}/live" => (bytes_work, of(ended, "?after=0")?),
        "GET /jobs/{ended}" | "GET /jobs/{job}/files" | "GET /jobs/{job}/results" => {
            (files_work, of(ended, "")?)
        }
        "GET /jobs/{array}" | "GET /jobs/{job}/failed-tasks" => {
            (format!("{tasks} tasks"), of(array, "")?)
        }
        "GET /jobs/{workflow}" | "GET /jobs/{job}/usage" => {
            (format!("{steps} steps"), of(workflow, "")?)
        }
        "POST /policy" => (setting.load(), at(pattern)?.json(&json!({"policy": "plan"}))),
        "POST /admin/reload" | "POST /portal-links" => {
            (setting.load(), at(pattern)?.json(&json!({})))
        }
        "POST /admin/orders" => {
            let order = json!({"order": "ban", "subject": "/CN=Nobody", "cancel": true});
            (setting.load(), at(pattern)?.json(&order))
        }
        _ if method != Method::GET.as_str() => return Ok(None),
        _ if pattern.contains("{job}") => (subjobs_work, of(waiting, "")?),
        _ if pattern.contains('{') => return Ok(None),
        _ => (setting.load(), at(pattern)?),
    };
    Ok(Some(prepared))
}
