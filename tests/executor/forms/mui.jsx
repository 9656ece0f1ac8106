import * as Mui from "@mui/material";
import { DatePicker, LocalizationProvider } from "@mui/x-date-pickers";
import { AdapterDayjs } from "@mui/x-date-pickers/AdapterDayjs";
import { useState } from "react";
import { post, show, useAnswers } from "./shared.js";

show(() => {
  const [answers, set] = useAnswers({ level: "", skills: [], relocate: false });
  const [page, setPage] = useState(0);
  const date = (name) => (day) => set(name)(day?.isValid() ? day.format("YYYY-MM-DD") : null);
  const pages = [
    <Mui.Stack key="you" spacing={2}>
      <Mui.TextField required label="Legal name (as on passport)" onChange={set("name")} />
      <Mui.TextField required label="E-mail address" type="email" onChange={set("email")} />
      <Mui.Autocomplete
        options={["Nigeria", "Niger", "Norway"]}
        onChange={(_, one) => set("country")(one)}
        renderInput={(input) => <Mui.TextField {...input} required label="Country" />}
      />
      <Mui.TextField select label="Seniority" value={answers.level} onChange={set("level")}>
        {["Junior", "Senior"].map((one) => (
          <Mui.MenuItem key={one} value={one}>
            {one}
          </Mui.MenuItem>
        ))}
      </Mui.TextField>
      <Mui.Button onClick={() => post("/api/draft", answers).then(() => setPage(1))}>Save and continue</Mui.Button>
    </Mui.Stack>,
    <Mui.Stack key="job" spacing={2}>
      <Mui.Autocomplete
        multiple
        options={["Go", "Python", "Rust"]}
        onChange={(_, many) => set("skills")(many)}
        renderInput={(input) => <Mui.TextField {...input} label="Skills" />}
      />
      <DatePicker label="Start date" format="DD/MM/YYYY" onChange={date("start")} />
      <DatePicker label="Date of birth" enableAccessibleFieldDOMStructure onChange={date("born")} />
      <Mui.FormControlLabel
        label="Willing to relocate"
        control={<Mui.Switch onChange={(_, on) => set("relocate")(on)} />}
      />
      <Mui.FormControl>
        <Mui.FormLabel>Do you need a visa?</Mui.FormLabel>
        <Mui.RadioGroup onChange={set("visa")}>
          {["Yes", "No"].map((one) => (
            <Mui.FormControlLabel key={one} value={one} label={one} control={<Mui.Radio />} />
          ))}
        </Mui.RadioGroup>
      </Mui.FormControl>
      <div>
        <span>Your Python</span>
        <Mui.Rating onChange={(_, stars) => set("python")(stars)} />
      </div>
      <Mui.Typography>Years of experience</Mui.Typography>
      <Mui.Slider max={20} onChange={(_, years) => set("years")(years)} />
      <Mui.Button component="label">
        Upload résumé <input hidden type="file" onChange={(event) => set("cv")(event.target.files[0].name)} />
      </Mui.Button>
      <span>{answers.cv}</span>
      <Mui.Button onClick={() => post("/submit/mui", answers)}>Submit application</Mui.Button>
    </Mui.Stack>,
  ];
  return <LocalizationProvider dateAdapter={AdapterDayjs}>{pages[page]}</LocalizationProvider>;
});
