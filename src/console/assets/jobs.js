// The jobs page: a search over the jobs of all tenants. With no search, those that need a person come first.

/** @import {Choices, Counts, Job} from "./api.js" */
/** @import {Filter} from "./filters.js" */
/** @import {Listing} from "./listing.js" */
/** @import {Shell, View} from "./main.js" */
import { ask } from "./api.js";
import { cancelJobs, cancelMatching, mayCancel, OPEN_STATUSES } from "./cancelling.js";
import { causeLabel, nextStep } from "./causes.js";
import { button, h } from "./dom.js";
import { asQuery, filterForm } from "./filters.js";
import { jobTable, readListing } from "./listing.js";
import { cardWithTools, counted, jobsUrl, number, time } from "./parts.js";
import { tenantLabel, tenantLink } from "./subject.js";

/**
 * Fetched once, since they change only with the configuration.
 * @type {Choices | undefined}
 */
let knownChoices;

/**
 * @param {URLSearchParams} query
 * @param {Shell} shell
 * @returns {Promise<View>}
 */
export async function jobsPage(query, shell) {
  const { urgentPage = "", page = "", ...filter } = Object.fromEntries(query);
  const { opcoId = "", ...narrowing } = filter;
  const { visit } = shell;
  const urgentQuery = { opcoId, errorCode: "OUTCOME_UNKNOWN", pageSize: "10", pageToken: urgentPage };
  const [choices, urgent, all] = await Promise.all([
    knownChoices ?? /** @type {Promise<Choices>} */ (ask("choices")),
    Object.keys(narrowing).length || page ? null : readListing("urgent", urgentQuery, visit),
    readListing("all", { ...asQuery(filter), pageSize: "25", pageToken: page }, visit),
  ]);
  knownChoices = choices;

  /** @type {(listing: Listing, key: string) => Element} */
  const pageLinks = ({ nextPageToken, searchedTo }, key) =>
    h(
      "p",
      { class: "pages" },
      searchedTo && h("span", { class: "faint" }, "Searched back to ", time(searchedTo)),
      query.has(key) && h("a", { href: jobsUrl(filter) }, "← Newest"),
      nextPageToken && h("a", { href: jobsUrl({ ...filter, [key]: nextPageToken }) }, "Older →"),
    );
  const catchUp = (/** @type {Listing} */ { isBehind }) =>
    isBehind && button({}, () => shell.replace(location.hash), "Show the latest");
  const why = "These may have reached the OPCO. Each waits until someone checks, and resolves it.";
  const advice = filter.errorCode && all.jobs.length > 0 && nextStep(filter.errorCode);

  return () => {
    visit.pages.set("all", all);
    if (urgent) visit.pages.set("urgent", urgent);
    const ticked = all.jobs.filter((job) => mayCancel(job) && visit.selected.has(job.jobId));
    visit.selected = new Set(ticked.map((job) => job.jobId));
    return [
      filterForm(filter, choices, shell),
      urgent &&
        cardWithTools(
          opcoId ? `Need a person at ${opcoId}` : "Need a person",
          [total(urgent.counts), catchUp(urgent)],
          h("p", { class: "faint" }, urgent.jobs.length ? why : "No job needs a person."),
          urgent.jobs.length > 0 && jobTable(urgent.jobs),
          pageLinks(urgent, "urgentPage"),
        ),
      cardWithTools(
        "Jobs",
        [total(all.counts), catchUp(all), cancelButton(all, ticked, filter, shell)],
        tenantLine(all, filter),
        breakdown(all.counts, filter),
        advice && h("p", { class: "callout warn" }, h("strong", {}, "What to do: "), advice),
        all.jobs.length ? jobTable(all.jobs, (job) => tickBox(job, shell)) : noMatch(all),
        pageLinks(all, "page"),
      ),
    ];
  };
}

/** @param {Counts | null} counts */
function total(counts) {
  const isKnown = counts !== null && (counts.total > 0 || !counts.capped);
  return h("span", { class: "faint total" }, isKnown && `${counts.capped ? "At least " : ""}${counted(counts.total, "job")}`);
}

/** @param {Listing} listing */
function noMatch({ pageToken, nextPageToken }) {
  const ending = pageToken ? "No older job matches." : "No job matches.";
  const soFar = `No job matches so far. ${pageToken ? "The search goes on." : "Older ones may."}`;
  return h("p", { class: "faint" }, nextPageToken ? soFar : ending);
}

/**
 * The one tenant that the list is limited to, or else those that the search names.
 * @param {Listing} listing
 * @param {Filter} filter
 */
function tenantLine({ tenants, unlistedTenants }, filter) {
  if (!tenants[0]) return null;
  const more = unlistedTenants > 0 && h("span", {}, `and ${number(unlistedTenants)} more, which a longer search finds.`);
  if (!filter.tenantId) return h("p", { class: "chips" }, "CFAs that match:", ...tenants.map(tenantLink), more);
  const all = h("a", { href: jobsUrl({ ...filter, tenantId: "" }) }, "Show every CFA");
  return h("p", { class: "chips" }, h("bdi", { class: "name" }, tenantLabel(tenants[0])), all);
}

/**
 * A link, with its count, for each status and each cause of failure.
 * @param {Counts | null} counts
 * @param {Filter} filter
 */
function breakdown(counts, filter) {
  /** @type {Map<string, {href: string, tone: string, count: number}>} */
  const links = new Map();
  for (const { status, errorCode, count } of counts?.groups ?? []) {
    const label = errorCode ? causeLabel(errorCode) : status.charAt(0).toUpperCase() + status.slice(1);
    const href = jobsUrl({ ...filter, status, errorCode: errorCode ?? "" });
    links.set(label, { href, tone: errorCode ? "bad" : "", count: count + (links.get(label)?.count ?? 0) });
  }
  const inOrder = [...links].sort(([a, first], [b, second]) => first.tone.localeCompare(second.tone) || a.localeCompare(b));
  const chips = inOrder.map(([label, { href, tone, count }]) =>
    h("a", { class: `badge ${tone}`, href, "data-key": label }, `${label}: ${number(count)}`),
  );
  return h("p", { class: "chips" }, ...chips);
}

/**
 * @param {Job} job
 * @param {Shell} shell
 */
function tickBox(job, { visit, redraw }) {
  const onchange = () => {
    if (!visit.selected.delete(job.jobId)) visit.selected.add(job.jobId);
    redraw();
  };
  const state = { checked: visit.selected.has(job.jobId), disabled: !mayCancel(job) };
  return h("input", { type: "checkbox", "aria-label": `Select ${job.jobId.slice(0, 8)}`, ...state, onchange });
}

/**
 * @param {Listing} listing
 * @param {Job[]} ticked
 * @param {Filter} filter
 * @param {Shell} shell
 */
function cancelButton({ jobs, counts }, ticked, filter, { act }) {
  const danger = { class: "danger" };
  if (ticked.length) return button(danger, () => act(() => cancelJobs(ticked)), `Cancel ${number(ticked.length)} selected`);
  // With no filter but the status, it would cancel the work of every CFA at every OPCO.
  const isNarrowed = Object.keys(filter).some((name) => name !== "status");
  // The counts may stop short of the page.
  const hasOpenJobs = [...jobs, ...(counts?.groups ?? [])].some(({ status }) => OPEN_STATUSES.includes(status));
  return isNarrowed && hasOpenJobs && button(danger, () => act(() => cancelMatching(asQuery(filter))), "Cancel all open");
}
