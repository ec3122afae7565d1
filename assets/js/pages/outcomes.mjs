// The two forms of the Outcomes page: reward weights, and the policy to roll out.
import { onClick } from "../core/controls.mjs";
import { sendRequest } from "../core/dash.mjs";
import { queryAll, setFieldValue } from "../core/dom.mjs";
import { showFailure } from "../core/job_polling.mjs";
import { onKey } from "../core/keyboard.mjs";
import { navigate } from "../core/router.mjs";
import { beforeChange, onChange, setParams } from "../core/url_state.mjs";

const WEIGHTS_FORM = "#weights-form";
const POLICY_FORM = "#policy-form";
const MAX_MAGNITUDE = 1e15;
const DEFAULT_ROLLOUT_COUNT = 1000;
// 1,000 stitched rollouts would need millions of stored transitions.
const STITCHED_ROLLOUT_COUNT = 100;

const appliedDefaultByMenu = new WeakMap();

function showFormError(form, message) {
  document.querySelector(`${form} .error`).textContent = message;
}

/** Return the numbers in the fields of `form` by name, or show an error and return null. */
function readNumbers(form, fieldSelector, { allowEmpty = false } = {}) {
  const numbers = {};
  for (const field of queryAll(`${form} ${fieldSelector}`)) {
    const text = field.value.trim().replace("−", "-");
    if (!text && allowEmpty) continue;
    if (!text || !(Math.abs(Number(text)) < MAX_MAGNITUDE)) {
      showFormError(
        form,
        `“${field.name}” must be a number, such as -1500 or 0.5${text ? `, not “${text}”` : ""}.`,
      );
      field.focus();
      return null;
    }
    numbers[field.name] = Number(text);
  }
  showFormError(form, "");
  return numbers;
}

/** @param searchStartSetId If given, also search for the best policy, starting from this rollout set. */
function applyWeights(searchStartSetId) {
  const weights = document.querySelector(`${WEIGHTS_FORM} input`) && readNumbers(WEIGHTS_FORM, "input");
  if (!weights) return;
  const search = searchStartSetId && { search: JSON.stringify([searchStartSetId, weights]) };
  setParams({ weights: JSON.stringify(weights), ...search });
}

function requestRollouts() {
  const method = document.querySelector(`${POLICY_FORM} select`)?.value;
  const parameters = method && readNumbers(POLICY_FORM, ".parameters input");
  const sizeSelector = method === "simulator" ? ".sizes input" : ":is(.sizes, .method) input";
  const sizes = parameters && readNumbers(POLICY_FORM, sizeSelector, { allowEmpty: true });
  if (sizes) sendRequest("new-rollouts", { options: { parameters, method, ...sizes } });
}

export function applyOutcomeResponse(response) {
  if (response?.url) navigate(response.url);
  else if (response?.view) setParams(response.view);
  else if (response?.triggerId === "new-rollouts") showFormError(POLICY_FORM, response.error);
  else if (response) showFailure(response.error);
}

// The default domain depends on the workspace, so the first change of the view adds it to the link.
beforeChange((_, params) => {
  const defaultDomain = document.querySelector("#outcomes [data-view=domain]")?.dataset.default;
  if (defaultDomain && !params.has("domain")) params.set("domain", defaultDomain);
});

onClick("reweight", applyWeights);
onClick("generate", requestRollouts);
onClick("preset", (json) => {
  const parameters = JSON.parse(json);
  for (const field of queryAll(`${POLICY_FORM} .parameters input`))
    setFieldValue(field, parameters[field.name]);
});

// R and G also work inside the fields, because no number contains these letters.
onKey((key, { target, repeat }) => {
  if (repeat || !document.getElementById("outcomes")) return false;
  const isSubmit = key === "Enter" && target.matches("#outcomes input");
  if (key === "r" || (isSubmit && target.closest(WEIGHTS_FORM))) applyWeights();
  else if (key === "g" || isSubmit) requestRollouts();
  else return false;
  return true;
}, "select, textarea, #sidebar");

document.addEventListener("change", ({ target }) => {
  const field =
    target.matches(`${POLICY_FORM} select`) &&
    document.querySelector(`${POLICY_FORM} .sizes [name=rollouts]`);
  if (!field) return;
  const stitchedCount = Math.min(STITCHED_ROLLOUT_COUNT, Number(field.value) || STITCHED_ROLLOUT_COUNT);
  setFieldValue(field, target.value === "simulator" ? DEFAULT_ROLLOUT_COUNT : stitchedCount);
});

onChange(() => {
  for (const menu of queryAll(`${POLICY_FORM} select`)) {
    if (appliedDefaultByMenu.get(menu) === menu.dataset.default) continue;
    menu.value = menu.dataset.default;
    appliedDefaultByMenu.set(menu, menu.dataset.default);
  }
});
