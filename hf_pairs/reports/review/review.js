"use strict";

const STORAGE_KEY = `hf-pairs-answers-${document.body.dataset.digest}`;
const ANSWER_OF_KEY = { y: "yes", n: "no", s: "unsure" };
const questions = [...document.querySelectorAll("#questions .pair")];
const element = (id) => document.getElementById(id);

// Every answer in the order in which it was given, as {key, line, label}. Of two about one pair, the later counts.
let history = [];

function load() {
  try {
    history = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? [];
  } catch {
    element("unkept").hidden = false;
  }
}

function store() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(history));
  } catch {
    element("unkept").hidden = false;
  }
}

function latestAnswers() {
  return new Map(history.map((entry) => [entry.key, entry]));
}

function currentQuestion() {
  const answers = latestAnswers();
  return questions.find((pair) => !answers.has(pair.dataset.key));
}

function show() {
  const answers = latestAnswers();
  const current = currentQuestion();
  for (const pair of questions) {
    pair.hidden = pair !== current;
  }
  for (const button of document.querySelectorAll("[data-answer]")) {
    const given = answers.get(button.closest(".pair").dataset.key);
    button.setAttribute("aria-pressed", given?.label === button.dataset.answer);
  }
  const left = questions.filter((pair) => !answers.has(pair.dataset.key)).length;
  element("progress").textContent = `${answers.size} answered, ${left} left`;
  element("done").hidden = current !== undefined;
  element("undo").disabled = element("save").disabled = history.length === 0;
}

function answer(pair, label) {
  history.push({ key: pair.dataset.key, line: pair.dataset.line, label });
  store();
  show();
}

function undo() {
  history.pop();
  store();
  show();
}

function save() {
  const lines = [...latestAnswers().values()].map((entry) => `${entry.line},${entry.label}`);
  // Excel takes a CSV file for UTF-8 only if it has a byte order mark.
  const text = ["\ufeffid1,id2,sentence1,sentence2,label", ...lines, ""].join("\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "labels.csv";
  link.click();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-answer]");
  if (button) answer(button.closest(".pair"), button.dataset.answer);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const key = event.key.toLowerCase();
  const current = currentQuestion();
  if (key === "u") undo();
  else if (current && Object.hasOwn(ANSWER_OF_KEY, key)) answer(current, ANSWER_OF_KEY[key]);
  else return;
  element("questions").scrollIntoView({ block: "nearest" });
});

// Another tab on the same data has answered.
window.addEventListener("storage", () => {
  load();
  show();
});

element("undo").addEventListener("click", undo);
element("save").addEventListener("click", save);
load();
show();
