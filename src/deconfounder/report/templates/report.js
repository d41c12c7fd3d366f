"use strict";
const values = JSON.parse(document.getElementById("values").textContent);
const explorer = document.getElementById("explorer");
const slider = document.getElementById("strength");
const toggles = explorer.querySelectorAll(".toggle input");

function show() {
  document.getElementById("step").textContent = values.steps[slider.value];
  explorer.querySelectorAll(".effect").forEach((row, effect) => {
    row.querySelectorAll(".lane").forEach((lane, series) => {
      const step = values.effects[effect].bars[series][slider.value];
      const [left, right, text, holdsZero] = step ?? [0, 0, "ruled out by the nulls", true];
      const bar = lane.querySelector(".bar");
      const range = lane.querySelector(".range");
      lane.hidden = !toggles[series].checked;
      bar.hidden = step === null;
      bar.style.left = `${left}%`;
      bar.style.width = `${right - left}%`;
      range.textContent = text;
      range.classList.toggle("signed", !holdsZero);
    });
  });
}

explorer.addEventListener("input", show);
show();
