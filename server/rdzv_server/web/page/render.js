// From the server's JSON to elements.

import { counted, duration, h, link, number } from "./dom.js";
import { grid } from "./grid.js";

const TONES = { moving: "good", waiting: "doubtful", stalled: "doubtful", stuck: "bad", failed: "bad", lost: "lost", gathering: "gathering" };
const WITHOUT_CAUSE = { finished: "All ranks left.", lost: "No rank is in contact." };

const badge = (state) => h(`span.badge.${state}`, {}, state);

/** The server's sentences mark commands with backticks. */
const sentence = (text) => text.split(/`((?:rdzv|py-spy) [^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, headings.map((text) => h("th", {}, text))));
  return h("div.scroll", {}, h("table", {}, head, h("tbody", {}, rows)));
}

export function totals({ states }) {
  const known = Object.entries(states).sort();
  return known.map(([state, count]) => `${number(count)} ${state}`).join(" · ");
}

export function jobList({ jobs, matches }, current, searching) {
  const lines = jobs.map((job) => {
    const facts = job.joiners
      ? `${number(job.joiners)} of ${number(job.size)} joined`
      : job.generation && `generation ${job.generation} · ${counted(job.size, "rank")}`;
    return h(
      "a.job",
      { href: link(job.name), title: job.label, "aria-current": job.name === current && "page" },
      h("strong", {}, job.label),
      badge(job.state),
      h("span.muted.small", {}, facts),
    );
  });
  const more = matches - jobs.length;
  return [
    lines,
    more > 0 && h("p.muted.small", {}, `And ${number(more)} more. Search to find them.`),
    searching && !matches && h("p.muted.small", {}, "No job's name has that in it."),
  ];
}

export function nothingYet() {
  return h(
    "section.card.empty",
    {},
    h("h1", {}, "No jobs yet"),
    h("p.muted", {}, "A job appears here as soon as its first rank joins:"),
    h("pre", {}, 'dist.init_process_group("gloo", init_method="rdzv://HOST:PORT/JOB")'),
  );
}

export function notice(text) {
  return h("section.card.empty", {}, h("p", {}, text));
}

export function jobPage(job, verdict, chosen) {
  return [
    heading(job),
    verdictCard(job, verdict),
    job.gatherings.map(gatheringCard),
    job.ranks && ranksCard(job, verdict, chosen),
    job.generations.length > 0 && generationsCard(job),
  ];
}

function heading(job) {
  const [latest] = job.generations;
  const [lowest, highest] = job.ranks?.steps ?? [];
  const facts = [
    ["Generation", latest?.number],
    ["Run id", latest?.run_id],
    ["Sealed", latest && `${duration(job.now - latest.sealed)} ago`],
    ["Step", lowest && (lowest === highest ? number(lowest) : `${number(lowest)} to ${number(highest)}`)],
    ["Keys", job.ranks && job.keys],
  ].filter(([, value]) => value);
  return h(
    "header.heading",
    {},
    h("div.title", {}, h("h1", {}, job.label), badge(job.state)),
    h("dl", {}, facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
  );
}

function verdictCard(job, verdict) {
  const age = verdict?.at && `asked ${duration(job.now - verdict.at)} ago`;
  const again = h("button", { id: "ask", type: "button", disabled: !verdict || verdict.asking === true }, "Ask again");
  const body = verdict?.headline
    ? [
        h("p.headline", {}, sentence(verdict.headline)),
        verdict.details.map((text) => h("p", {}, sentence(text))),
        verdict.stacks.map(({ title, text }) => h("details", {}, h("summary", {}, title), h("pre", {}, text))),
      ]
    : h("p.muted", {}, verdict?.error ?? "Asking the ranks…");
  return h(
    `section.card.verdict.${TONES[verdict?.kind] ?? "neutral"}`,
    { id: "verdict" },
    h("header", {}, h("h2", {}, "Verdict"), h("code.muted", {}, job.why), h("span.muted.small.end", {}, age), again),
    body,
  );
}

function gatheringCard(gathering) {
  const facts = `${gathering.terms}, for ${duration(gathering.age)}`;
  return h(
    "section.card.gathering-card",
    {},
    h("header", {}, h("h2", {}, "Gathering"), h("span.muted", {}, facts)),
    h("p", {}, sentence(gathering.reason)),
    grid(gathering),
  );
}

function ranksCard(job, verdict, chosen) {
  const { ranks } = job;
  const listed = ranks.listed.some((member) => member.rank === chosen);
  const members = ranks.chosen && !listed ? [ranks.chosen, ...ranks.listed] : ranks.listed;
  const finder = h("input.end", { id: "rank", type: "number", min: 0, max: ranks.size - 1, placeholder: "Go to rank", "aria-label": "Go to rank" });
  return h(
    "section.card",
    { id: "ranks" },
    h("header", {}, h("h2", {}, "Ranks"), h("span.muted", {}, `${number(ranks.size)} in generation ${job.generations[0].number}`), ranks.size > ranks.listed.length && finder),
    grid(ranks, { pickable: true, suspects: verdict?.suspects, chosen }),
    members.length > 0 &&
      table(["Rank", "State", "Host", "Pid", "Step", "Heard", "Doing"], members.map((member) => memberRow(member, chosen))),
  );
}

function memberRow(member, chosen) {
  const waiting = member.wait && `${member.wait.what}, for ${duration(member.wait.age)}`;
  return h(
    member.rank === chosen ? "tr.chosen" : "tr",
    { id: `rank-${member.rank}` },
    h("td.figure", {}, member.rank),
    h("td", {}, badge(member.state)),
    h("td.name", {}, member.host),
    h("td.figure", {}, member.pid),
    h("td.figure", {}, member.step && number(member.step)),
    h("td.figure", {}, member.silent_for !== undefined && `${duration(member.silent_for)} ago`),
    h("td.wide", {}, member.cause ? cause(member.cause) : [member.phase, waiting].filter(Boolean).join(" · ")),
  );
}

function cause({ summary, traceback }) {
  return [sentence(summary), traceback && h("details", {}, h("summary", {}, "Traceback"), h("pre", {}, traceback))];
}

function generationsCard(job) {
  const rows = job.generations.map((one) => {
    const sealed = new Date(one.sealed * 1000).toLocaleString();
    const end = one.ended ?? (one.state === "running" && job.now);
    return h(
      "tr",
      { id: `generation-${one.number}` },
      h("td.figure", { title: one.run_id && `run id ${one.run_id}` }, one.number),
      h("td", {}, badge(one.state)),
      h("td.figure", {}, number(one.size)),
      h("td.figure", { title: sealed }, `${duration(job.now - one.sealed)} ago`),
      h("td.figure", {}, end && duration(end - one.sealed)),
      h("td.wide", {}, one.cause ? cause(one.cause) : h("span.muted", {}, WITHOUT_CAUSE[one.state])),
    );
  });
  return h(
    "section.card",
    { id: "generations" },
    h("header", {}, h("h2", {}, "Generations")),
    table(["No.", "Outcome", "Ranks", "Sealed", "Ran for", "Cause"], rows),
  );
}
