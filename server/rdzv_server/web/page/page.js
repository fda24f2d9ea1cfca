// Polls the server and keeps the page current. The job and the rank on show are in the fragment.

import { link, show } from "./dom.js";
import * as render from "./render.js";

const POLL_MS = 2000;
const GIVE_UP_MS = 15000;
// A verdict has every rank send its stacks. So it is asked for again at once only when a generation
// begins or ends; after the gap if something is amiss; and seldom while all looks well.
const VERDICT_GAP_MS = 15000;
const VERDICT_LIFE_MS = 120000;
const TOKEN = "rdzv-token";

const element = (id) => document.getElementById(id);
const state = { job: undefined, first: undefined, verdict: undefined, asked: {}, round: 0, timer: 0 };

class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

async function get(path, query) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(GIVE_UP_MS),
  });
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response.json();
}

function place() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const rank = fragment.get("rank") ?? "";
  return { name: fragment.get("job") ?? state.first, rank: /^\d{1,9}$/.test(rank) ? Number(rank) : undefined };
}

async function refresh() {
  const round = ++state.round;
  clearTimeout(state.timer);
  try {
    await load(() => round === state.round);
  } catch (error) {
    if (round !== state.round) return;
    if (error.status === 401) return askForToken(error.message);
    report(error.status ? "unavailable" : "offline", error.status ? error.message : "The server does not answer. Trying again.");
  }
  if (round === state.round && !document.hidden) state.timer = setTimeout(refresh, POLL_MS);
}

async function load(current) {
  const search = element("search").value;
  const list = await get("jobs", { search });
  if (!current()) return;
  state.first ??= list.jobs[0]?.name;
  const { name, rank } = place();
  let job, absent;
  try {
    if (name !== undefined) job = await get("job", rank === undefined ? { name } : { name, rank });
  } catch (error) {
    if (error.status !== 403 && error.status !== 404) throw error;
    absent = error.message;
  }
  if (!current()) return;
  state.job = job;
  if (absent) state.first = undefined;
  element("login").hidden = true;
  element("site").hidden = false;
  element("forget").hidden = !sessionStorage.getItem(TOKEN);
  element("totals").textContent = render.totals(list);
  document.title = job ? `${job.label} · ${job.state} · rdzv` : "rdzv";
  report("live", list.stuck && `The server cannot commit, so writes wait. ${list.stuck}`);
  show(element("jobs"), render.jobList(list, name, search));
  if (!job) return show(element("job"), absent ? render.notice(absent) : render.nothingYet());
  reviewVerdict(job);
  drawJob();
}

function drawJob() {
  if (state.job) show(element("job"), render.jobPage(state.job, state.verdict, place().rank));
}

function reviewVerdict(job) {
  const [latest] = job.generations;
  const chapter = JSON.stringify([job.name, job.state, latest?.number, latest?.state]);
  const { alive, waiting, ...unusual } = job.ranks?.counts ?? {};
  const detail = JSON.stringify([unusual, job.gatherings.map((gathering) => gathering.counts)]);
  const { asked, verdict } = state;
  if (chapter !== asked.chapter) state.verdict = undefined;
  const amiss = detail !== asked.detail || verdict?.error || ["waiting", "stuck", "stalled"].includes(verdict?.kind);
  if (chapter !== asked.chapter || Date.now() - asked.at > (amiss ? VERDICT_GAP_MS : VERDICT_LIFE_MS)) {
    askWhy({ name: job.name, chapter, detail });
  }
}

async function askWhy(about) {
  const asked = (state.asked = { ...about, at: Date.now() });
  if (state.verdict) state.verdict.asking = true;
  const verdict = await get("why", { name: asked.name }).catch((error) => ({ error: `No verdict: ${error.message}` }));
  if (state.asked !== asked) return;
  state.verdict = verdict;
  drawJob();
}

function report(pulse, trouble) {
  if (document.body.dataset.pulse !== pulse) element("pulse").textContent = document.body.dataset.pulse = pulse;
  element("banner").hidden = !trouble;
  if (element("banner").textContent !== (trouble || "")) element("banner").textContent = trouble || "";
}

function askForToken(why) {
  sessionStorage.removeItem(TOKEN);
  clearTimeout(state.timer);
  Object.assign(state, { job: undefined, first: undefined, verdict: undefined, asked: {}, round: state.round + 1 });
  for (const id of ["jobs", "job", "totals"]) show(element(id));
  document.title = "rdzv";
  report("locked");
  element("refusal").textContent = why;
  element("site").hidden = element("forget").hidden = true;
  element("login").hidden = false;
  element("token").focus();
}

element("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // People paste a whole line of the token file.
  const [token] = element("token").value.trim().split(/\s/);
  element("token").value = "";
  if (!/^[!-~]+$/.test(token)) return askForToken("A token has only ASCII letters, digits and punctuation.");
  sessionStorage.setItem(TOKEN, token);
  refresh();
});
element("forget").addEventListener("click", () => askForToken("This server needs a token."));
element("search").addEventListener("input", () => {
  clearTimeout(state.timer);
  state.timer = setTimeout(refresh, 150);
});
element("job").addEventListener("click", ({ target }) => {
  if (target.dataset.rank) location.replace(link(state.job.name, target.dataset.rank));
  if (target.id === "ask") {
    askWhy(state.asked);
    drawJob();
  }
});
element("job").addEventListener("change", ({ target }) => {
  if (target.id === "rank" && target.reportValidity()) location.replace(link(state.job.name, target.value || undefined));
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || !element("login").hidden || refresh());
refresh();
