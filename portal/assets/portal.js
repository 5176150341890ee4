// The server draws every page. This keeps one up to date, streams its log, and checks the submit form.

const LEAST_PAUSE = 400;
const TYPING_PAUSE = 200;
// Clocks and other people's jobs move without an event.
const IDLE_REFRESH = 5000;
const LOG_CHARACTERS = 500_000;
const LOG_SOURCES = 10_000;

const main = document.querySelector("main");
const offline = document.querySelector("#offline");
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

// Changes only what differs, so that focus, selection and scrolling stay where they are.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.id === "log") return;
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  const kept = new Set([...old.children].map((child) => child.id));
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    if (!next || (child.id && !kept.has(child.id))) {
      old.insertBefore(child, next);
    } else {
      const current = next;
      next = next.nextSibling;
      morph(current, child);
    }
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

const reportingFailure = (request) => async () => {
  offline.hidden = await request().then(() => true, () => false);
};

// However often the result is called, `work` runs alone, and once more after the last call.
function paced(work, pause) {
  let isBusy = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    while (isWanted) {
      isWanted = false;
      await work();
      await sleep(pause);
    }
    isBusy = false;
  };
}

function logWriter(log) {
  // A character may be cut in two between chunks.
  const decoders = new Map();
  let characters = 0;
  let isAtEnd = true;
  log.addEventListener("scroll", () => {
    isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  });
  const scroll = paced(() => isAtEnd && log.scrollTo(0, log.scrollHeight), 50);
  return ({ rank, stream, data }, isAfterGap) => {
    const key = `${rank} ${stream}`;
    if (decoders.size > LOG_SOURCES) decoders.clear();
    if (!decoders.has(key)) decoders.set(key, new TextDecoder());
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    const chunk = document.createElement("span");
    chunk.className = stream;
    chunk.title = `rank ${rank}, ${stream}`;
    chunk.textContent = decoders.get(key).decode(bytes, { stream: true }).replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");
    log.append(chunk);
    characters += chunk.textContent.length;
    const isCut = isAfterGap || characters > LOG_CHARACTERS;
    while (characters > LOG_CHARACTERS) characters -= log.removeChild(log.firstChild).textContent.length;
    if (isCut) document.querySelector("#log-cut").hidden = false;
    scroll();
  };
}

function stayLive() {
  const log = document.querySelector("#log");
  const write = log && logWriter(log);
  let source = null;
  let cursor = 0;
  let isOver = false;

  const refresh = paced(reportingFailure(async () => {
    const answer = await fetch(location.href);
    if (answer.status === 401 || answer.status === 403) return location.reload();
    if (!answer.ok) throw new Error(answer.statusText);
    const page = parse(await answer.text());
    document.title = page.title;
    morph(main, page.querySelector("main"));
  }), LEAST_PAUSE);

  // All output comes before a change, so only now is an empty log known to be empty.
  function catchUp() {
    document.body.classList.add("caught-up");
    refresh();
  }

  // A browser opens only six connections to a server, so a hidden tab gives its own back.
  function connect() {
    source?.close();
    if (document.hidden || isOver) return;
    source = new EventSource(`${main.dataset.live}?after=${cursor}`);
    source.addEventListener("change", catchUp);
    source.addEventListener("output", (event) => {
      const position = Number(event.lastEventId);
      write(JSON.parse(event.data), position > cursor + 1);
      cursor = position;
    });
    source.addEventListener("over", () => {
      isOver = true;
      source.close();
      catchUp();
    });
    source.addEventListener("error", () => source.close());
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  setInterval(() => {
    if (document.hidden || (isOver && offline.hidden)) return;
    if (source?.readyState === EventSource.CLOSED) connect();
    refresh();
  }, IDLE_REFRESH);
}

function checkAsTyped(form) {
  const verdict = document.querySelector("#verdict");
  form.elements.zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  async function show(answer) {
    const page = parse(await answer.text());
    verdict.replaceChildren(...(page.querySelector("main") ?? page.body).childNodes);
  }

  const check = paced(reportingFailure(async () => {
    const answer = await fetch("/check", { method: "POST", body: new URLSearchParams(new FormData(form)) });
    await show(answer);
    form.elements.text.ariaInvalid = String(!answer.ok);
  }), TYPING_PAUSE);
  form.elements.text.addEventListener("input", check);
  form.elements.text.addEventListener("focus", check, { once: true });

  const picker = document.querySelector("#picker");
  const attached = new Map(Object.entries(JSON.parse(form.elements.attached.value)));
  picker.closest("label").hidden = false;
  picker.addEventListener("change", async () => {
    form.elements.send.disabled = true;
    for (const file of picker.files) {
      verdict.textContent = `Sending ${file.name}…`;
      const request = fetch(`/inputs?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file });
      const answer = await request.catch(() => new Response(`${file.name} could not be sent.`, { status: 503 }));
      if (!answer.ok) {
        form.elements.send.disabled = false;
        return show(answer);
      }
      attached.set(file.name, await answer.json());
      form.elements.attached.value = JSON.stringify(Object.fromEntries(attached));
    }
    form.elements.send.disabled = false;
    check();
  });

  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.elements.send.click();
  });
}

if (main.dataset.live) stayLive();
if (document.forms.job) checkAsTyped(document.forms.job);
