import "survey-core/survey-core.css";
import { Model } from "survey-core";
import { Survey } from "survey-react-ui";
import { post, show, store } from "./shared.js";

const first = [
  { type: "text", name: "name", title: "What is your full name?", isRequired: true },
  { type: "dropdown", name: "country", title: "Country", choices: ["Niger", "Nigeria", "Norway"], isRequired: true },
  { type: "radiogroup", name: "degree", title: "Highest degree", choices: ["Bachelor", "Master"] },
  {
    type: "checkbox",
    name: "days",
    title: "Which days can you work?",
    choices: ["Monday", "Tuesday", "Friday"],
    isRequired: true,
  },
  { type: "boolean", name: "visa", title: "Do you need a visa?", isRequired: true },
];
const second = [
  { type: "tagbox", name: "skills", title: "Skills", choices: ["Go", "Python", "Rust"] },
  { type: "rating", name: "english", title: "Your English" },
  { type: "matrix", name: "level", title: "Level", rows: ["Go", "Rust"], columns: ["Low", "High"] },
  { type: "comment", name: "why", title: "Why us?" },
  { type: "file", name: "cv", title: "CV", storeDataAsText: false, isRequired: true },
];
const model = new Model({ showQuestionNumbers: true, pages: [{ elements: first }, { elements: second }] });
model.onUploadFiles.add((_, { files: [file], callback }) =>
  store(file).then((content) => callback([{ file, content }])),
);
model.onComplete.add(() => post("/submit/survey", model.data));
window.held = () => ({ ...model.data, cv: model.data.cv?.[0].content });
show(() => <Survey model={model} />);
