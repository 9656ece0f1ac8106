import "bootstrap/dist/css/bootstrap.css";
import "@formio/js/dist/formio.form.css";
import { Formio } from "@formio/js";
import { post } from "./shared.js";

const values = (labels) => labels.map((label) => ({ label, value: label.toLowerCase() }));
const required = { validate: { required: true } };
const components = [
  { type: "textfield", key: "name", label: "Full name", ...required },
  { type: "phoneNumber", key: "phone", label: "Phone" },
  { type: "currency", key: "salary", label: "Expected salary" },
  { type: "select", key: "country", label: "Country", data: { values: values(["Niger", "Nigeria"]) }, ...required },
  { type: "radio", key: "visa", label: "Do you need a visa?", values: values(["Yes", "No"]), ...required },
  { type: "selectboxes", key: "days", label: "Days", values: values(["Monday", "Friday"]) },
  { type: "checkbox", key: "terms", label: "I agree", ...required },
  { type: "file", key: "cv", label: "CV", storage: "base64", ...required },
  { type: "button", action: "submit", label: "Submit" },
];
post("/api/definition", { form: "engineer" }).then(async () => {
  const form = await Formio.createForm(document.getElementById("root"), { components });
  form.on("submit", ({ data }) => post("/submit/formio", data));
  window.held = () => ({ ...form.data, cv: form.data.cv?.[0]?.originalName });
});
