// A job board: a cookie wall, a description with an Apply button, a definition that comes by POST, and a newsletter.
import "quill/dist/quill.snow.css";
import "react-datepicker/dist/react-datepicker.css";
import "react-phone-number-input/style.css";
import Quill from "quill";
import { useEffect, useRef, useState } from "react";
import DatePicker from "react-datepicker";
import { useDropzone } from "react-dropzone";
import PhoneInput from "react-phone-number-input";
import Select from "react-select";
import AsyncSelect from "react-select/async";
import { post, search, show, store, useAnswers } from "./shared.js";

const options = (labels) => labels.map((label) => ({ label, value: label }));
const Row = ({ title, children }) => (
  <div style={{ margin: 12 }}>
    <div>{title}</div>
    {children}
  </div>
);

function Zone({ onStored }) {
  const [name, setName] = useState();
  const onDropAccepted = ([file]) =>
    store(file).then(
      (stored) => (setName(stored), onStored(stored)),
      () => {},
    );
  const { getRootProps, getInputProps } = useDropzone({ onDropAccepted, maxSize: 1000 });
  return (
    <div {...getRootProps()}>
      <input {...getInputProps()} />
      <p>{name ?? "Drag and drop a file here, or click"}</p>
    </div>
  );
}

function Editor({ onChange }) {
  const node = useRef();
  useEffect(() => {
    const quill = new Quill(node.current, { theme: "snow" });
    quill.on("text-change", () => onChange(quill.getText().trim()));
  }, []);
  return (
    <div>
      <div ref={node} />
    </div>
  );
}

show(() => {
  const [answers, set] = useAnswers();
  const [title, setTitle] = useState();
  const [start, setStart] = useState();
  const open = () =>
    post("/graphql", { query: "query Posting { posting { title } }" }).then(() => setTitle("Your application"));
  const submit = (event) => (
    event.preventDefault(),
    post("/graphql", { query: "mutation Create($a: A) { create(a: $a) }", variables: answers })
  );
  return (
    <>
      {!answers.cookies && (
        <div style={{ position: "fixed", inset: 0, background: "white", zIndex: 9 }}>
          We and our partners use cookies.
          <button onClick={() => set("cookies")("all")}>Accept all</button>
          <button onClick={() => set("cookies")("necessary")}>Only necessary</button>
        </div>
      )}
      <h1>Platform engineer</h1>
      {!title ? (
        <button onClick={open}>Apply for this job</button>
      ) : (
        <form onSubmit={submit}>
          <h2>{title}</h2>
          <Row title="Full name *">
            <input onChange={set("name")} />
          </Row>
          <Row title="Email *">
            <input onChange={set("email")} />
          </Row>
          <Row title="Phone number">
            <PhoneInput defaultCountry="US" flagComponent={() => null} onChange={set("phone")} />
          </Row>
          <Row title="City *">
            <AsyncSelect
              loadOptions={(text) => search(text).then(options)}
              onChange={(one) => set("city")(one.value)}
            />
          </Row>
          <Row title="Languages">
            <Select
              isMulti
              options={options(["Dutch", "English", "Hausa"])}
              onChange={(many) => set("languages")(many.map((one) => one.value))}
            />
          </Row>
          <label>
            Notice period
            <Select
              isSearchable={false}
              options={options(["1 month", "3 months"])}
              onChange={(one) => set("notice")(one.value)}
            />
          </label>
          <Row title="Available from">
            <DatePicker
              selected={start}
              dateFormat="dd/MM/yyyy"
              onChange={(day) => (setStart(day), set("start")(day?.toLocaleDateString("sv")))}
            />
          </Row>
          <Row title="Resume/CV (PDF, at most 1 kB) *">
            <Zone onStored={set("cv")} />
          </Row>
          <Row title="Portfolio">
            <Zone onStored={set("portfolio")} />
          </Row>
          <Row title="Cover letter">
            <Editor onChange={set("letter")} />
          </Row>
          <button>Send my application</button>
        </form>
      )}
      <footer>
        <form action="/submit/newsletter" method="post">
          <label>
            Email <input name="email" required />
          </label>
          <button>Subscribe</button>
        </form>
      </footer>
    </>
  );
});
