// Each form tells the tests what it holds through `window.held`, from the state that it would submit.
import { createElement, useState } from "react";
import { createRoot } from "react-dom/client";

export const post = (url, body) =>
  fetch(url, { method: "POST", body: JSON.stringify(body) }).then((reply) => reply.json());
export const show = (Page) => createRoot(document.getElementById("root")).render(createElement(Page));
export const search = (text) => fetch(`/api/cities?q=${encodeURIComponent(text)}`).then((reply) => reply.json());

export function useAnswers(initial = {}) {
  const [answers, setAnswers] = useState(initial);
  window.held = () => answers;
  return [
    answers,
    (name) => (value) => setAnswers((all) => ({ ...all, [name]: value?.target ? value.target.value : value })),
  ];
}

export async function store(file) {
  const { url } = await post("/api/upload-url", { name: file.name, size: file.size });
  await fetch(url, { method: "PUT", body: file });
  return file.name;
}
